/* The overlap search, against marking every byte. */
#include "core/api/overlap.h"

#include <criterion/criterion.h>
#include <string.h>

#include "core/base/tensor.h"
#include "support/random.h"

enum { TRIALS = 60000, MIDDLE = 1 << 12, AMPLE_STEPS = 1 << 18 };

static ig_tensor draw_tensor(igh_random *random) {
  static const ig_dtype types[] = {IG_U8, IG_F16, IG_F32, IG_I64};
  ig_tensor tensor = {.dtype = types[igh_random_between(random, 0, 3)],
                      .ndim = (int32_t)igh_random_between(random, 1, 4),
                      .shape = {1, 1, 1, 1}};
  tensor.data = (void *)(uintptr_t)(MIDDLE + ig_dtype_bytes(tensor.dtype) *
                                                 igh_random_between(random, -12, 12));
  const int64_t widest = igh_random_between(random, 1, 30);
  for (int axis = 0; axis < tensor.ndim; axis++) {
    tensor.shape[axis] = igh_random_between(random, 1, 4);
    if (tensor.shape[axis] > 1) tensor.strides[axis] = igh_random_between(random, -widest, widest);
  }
  return tensor;
}

/* Sets `mark` on each byte of the tensor, and returns the marks that were there. */
static unsigned paint(unsigned char *bytes, unsigned mark, ig_span *span) {
  const ig_tensor *tensor = span->tensor;
  const int64_t unit = ig_dtype_bytes(tensor->dtype);
  const int64_t *shape = tensor->shape;
  unsigned met = 0;
  span->first = UINT64_MAX;
  for (int64_t index = 0; index < shape[0] * shape[1] * shape[2] * shape[3] * unit; index++) {
    uint64_t at = (uintptr_t)tensor->data + index % unit;
    int64_t rest = index / unit;
    for (int axis = 0; axis < 4; rest /= shape[axis++]) {
      at += rest % shape[axis] * tensor->strides[axis] * unit;
    }
    met |= bytes[at];
    bytes[at] |= mark;
    if (at < span->first) span->first = at;
    if (at > span->last) span->last = at;
  }
  return met;
}

Test(overlap, the_search_agrees_with_brute_force) {
  igh_random random = {7};
  int interleaved = 0;
  int shared = 0;
  int folded = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    const ig_tensor tensors[] = {draw_tensor(&random), draw_tensor(&random)};
    ig_span one = {&tensors[0]};
    ig_span other = {&tensors[1]};
    unsigned char bytes[2 * MIDDLE] = {0};
    const bool within = paint(bytes, 1, &one) != 0;
    const bool between = (paint(bytes, 2, &other) & 1U) != 0;
    int64_t steps = AMPLE_STEPS;
    if (ig_overlap_within(one.tensor, &steps) != (within ? IG_OVERLAPPING : IG_DISJOINT) ||
        ig_overlap_between(&one, &other, &steps) != (between ? IG_OVERLAPPING : IG_DISJOINT)) {
      cr_assert_fail("trial %d: expected within %d, between %d", trial, within, between);
    }
    folded += within;
    shared += between;
    interleaved += !between && one.first <= other.last && other.first <= one.last;
  }
  cr_expect(interleaved > TRIALS / 10 && shared > TRIALS / 10 && folded > TRIALS / 10,
            "too few of a kind: %d, %d, %d", interleaved, shared, folded);
}

static ig_span span_at(const ig_tensor *tensor, uint64_t first) {
  uint64_t elements = 1;
  for (int axis = 0; axis < tensor->ndim; axis++) {
    elements += (tensor->shape[axis] - 1) * tensor->strides[axis];
  }
  return (ig_span){tensor, first, first + elements * ig_dtype_bytes(tensor->dtype) - 1};
}

Test(overlap, slices_of_a_huge_array_take_few_steps) {
  const int64_t rows = 1 << 24;
  const int64_t row = 48 * 128 + 8;
  const int64_t batch = rows * row + 1;
  const struct {
    ig_tensor one, other;
    uint64_t distance;
  } slices[] = {
      /* Packed QKV with fewer KV heads, and padding after each row and sequence. */
      {{NULL, IG_BF16, 4, {4096, rows, 32, 128}, {batch, row, 128, 1}},
       {NULL, IG_BF16, 4, {4096, rows, 8, 128}, {batch, row, 128, 1}},
       8192},
      /* Alternate elements. */
      {{NULL, IG_F32, 2, {rows, 512}, {1024, 2}}, {NULL, IG_F32, 2, {rows, 512}, {1024, 2}}, 4},
      /* Every fourth row, and every sixth from the second on. */
      {{NULL, IG_F32, 2, {rows, 64}, {256, 1}}, {NULL, IG_F32, 2, {rows, 64}, {384, 1}}, 256}};
  for (size_t i = 0; i < sizeof slices / sizeof slices[0]; i++) {
    const ig_span one = span_at(&slices[i].one, MIDDLE);
    const ig_span other = span_at(&slices[i].other, MIDDLE + slices[i].distance);
    int64_t steps = 16;
    cr_expect_eq(ig_overlap_within(one.tensor, &steps), IG_DISJOINT, "slices %zu", i);
    cr_expect_eq(ig_overlap_between(&one, &other, &steps), IG_DISJOINT, "slices %zu", i);
  }
}
