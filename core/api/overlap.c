/* Both questions reduce to one: can sum(stride * x), with 0 <= x <= most, equal a target? That is
 * NP-hard in general. In layouts cut from one array each stride leaves one or two candidates. */
#include "core/api/overlap.h"

#include "core/base/divisor.h"
#include "core/base/tensor.h"

enum { MAX_TERMS = 9 }; /* the axes of two tensors, and the bytes within their elements */

typedef struct {
  uint64_t stride, most;
} term;

typedef struct {
  int count;
  term terms[MAX_TERMS];     /* by ascending stride */
  uint64_t below[MAX_TERMS]; /* the largest sum of the terms before this one */
} sum;

static void add_term(sum *all, uint64_t stride, uint64_t most) {
  if (stride == 0 || most == 0) return;
  int at = all->count++;
  for (; at > 0 && all->terms[at - 1].stride > stride; at--) all->terms[at] = all->terms[at - 1];
  all->terms[at] = (term){stride, most};
}

static void add_axes(sum *all, const ig_tensor *tensor, uint64_t unit) {
  for (int axis = 0; axis < tensor->ndim; axis++) {
    add_term(all, ig_magnitude(tensor->strides[axis]) * unit, (uint64_t)tensor->shape[axis] - 1);
  }
}

/* Folds `large` into `small` if together they reach every multiple of the small stride. */
static bool absorb(term *small, term large) {
  if (large.stride > small->stride * (small->most + 1) || large.stride % small->stride != 0) {
    return false;
  }
  small->most += large.stride / small->stride * large.most;
  return true;
}

static void simplify(sum *all) {
  int kept = 0;
  for (int i = 0; i < all->count; i++) {
    int into = 0;
    while (into < kept && !absorb(&all->terms[into], all->terms[i])) into++;
    if (into == kept) all->terms[kept++] = all->terms[i];
  }
  all->count = kept;
  uint64_t reach = 0;
  for (int i = 0; i < kept; i++) {
    all->below[i] = reach;
    reach += all->terms[i].stride * all->terms[i].most;
  }
}

/* The upper terms give a multiple of their common divisor; the lower ones must give the rest. */
static bool remainders_fit(const sum *all, int top, uint64_t target) {
  uint64_t divisor = 0;
  for (int i = top; i >= 0 && divisor != 1; i--) {
    divisor = ig_common_divisor(all->terms[i].stride, divisor);
    if (target % divisor > all->below[i]) return false;
  }
  return true;
}

// NOLINTNEXTLINE(misc-no-recursion): at most MAX_TERMS deep
static ig_overlap search(const sum *all, int top, uint64_t target, int64_t *steps) {
  if (top < 0) return target == 0 ? IG_OVERLAPPING : IG_DISJOINT;
  if (--*steps < 0) return IG_OVERLAP_UNDECIDED;
  if (!remainders_fit(all, top, target)) return IG_DISJOINT;
  const term largest = all->terms[top];
  const uint64_t fitting = target / largest.stride;
  for (uint64_t x = (fitting < largest.most ? fitting : largest.most) + 1; x-- > 0;) {
    const uint64_t rest = target - x * largest.stride;
    if (rest > all->below[top]) break;
    const ig_overlap found = search(all, top - 1, rest, steps);
    if (found != IG_DISJOINT) return found;
  }
  return IG_DISJOINT;
}

static ig_overlap solve(sum *all, uint64_t target, int64_t *steps) {
  simplify(all);
  return search(all, all->count - 1, target, steps);
}

/* Two indices meet if they differ by 1..most on some axis, and by -most..most on those of smaller
 * stride. Shifting each range to start at 0 moves its offset into the target. */
ig_overlap ig_overlap_within(const ig_tensor *tensor, int64_t *steps) {
  for (int axis = 0; axis < tensor->ndim; axis++) {
    if (tensor->shape[axis] > 1 && tensor->strides[axis] == 0) return IG_OVERLAPPING;
  }
  sum axes;
  axes.count = 0;
  add_axes(&axes, tensor, 1);
  uint64_t reach = 0;
  for (int top = 0; top < axes.count; top++) {
    const term axis = axes.terms[top];
    if (axis.stride <= reach) {
      sum differences = {0};
      add_term(&differences, axis.stride, axis.most - 1);
      for (int i = 0; i < top; i++) {
        add_term(&differences, axes.terms[i].stride, 2 * axes.terms[i].most);
      }
      const ig_overlap found = solve(&differences, reach - axis.stride, steps);
      if (found != IG_DISJOINT) return found;
    }
    reach += axis.stride * axis.most;
  }
  return IG_DISJOINT;
}

/* A shared byte lies some way up from one's first byte, and the rest down from the other's last. */
ig_overlap ig_overlap_between(const ig_span *one, const ig_span *other, int64_t *steps) {
  if (one->last < other->first || other->last < one->first) return IG_DISJOINT;
  const uint64_t one_unit = (uint64_t)ig_dtype_bytes(one->tensor->dtype);
  const uint64_t other_unit = (uint64_t)ig_dtype_bytes(other->tensor->dtype);
  sum offsets = {0};
  add_term(&offsets, 1, one_unit + other_unit - 2);
  add_axes(&offsets, one->tensor, one_unit);
  add_axes(&offsets, other->tensor, other_unit);
  return solve(&offsets, other->last - one->first, steps);
}
