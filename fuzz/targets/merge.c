/* Fuzzes ig_attention_merge: the reference's result, in bounds, and the same bits in any layout,
 * in place or not, and with the two parts swapped. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "fuzz/harness/attention_case.h"
#include "fuzz/targets/bits.h"
#include "fuzz/targets/target.h"
#include "support/element.h"

enum { A, B, OUT, SIDES };

static const char *const call_names[] = {
    [IG_CUDA] = "merge", [IG_CUDA_PORTABLE] = "portable merge", [IG_CPU] = "reference merge"};

typedef struct {
  int64_t batch, rows, heads, dim;
  ig_dtype dtypes[SIDES];
  double lse_mean, lse_spread;
  bool has_lows;
  igh_random values;
} merge_case;

typedef struct {
  igh_tensor o[SIDES], lse[SIDES], low[SIDES];
  uint32_t faults;
  int written; /* the side that took the result */
} merge_run;

/* Some rows saw no key, and their O is NaN, which must not show. */
static void fill_part(const merge_case *c, int side, merge_run *run) {
  igh_tensor *o = &run->o[side];
  igh_tensor *lse = &run->lse[side];
  igh_tensor_randomise(o, igh_random_fork(c->values, side), 0, 1);
  igh_tensor_randomise(lse, igh_random_fork(c->values, SIDES + side), c->lse_mean, c->lse_spread);
  igh_tensor_randomise(&run->low[side], igh_random_fork(c->values, 3 * SIDES + side), 0, 2);
  igh_random empty = igh_random_fork(c->values, 2 * SIDES + side);
  for (int64_t i = 0; i < lse->count; i++) {
    if (igh_random_between(&empty, 0, 3) != 0) continue;
    int64_t at[4];
    igh_tensor_position(&lse->view, i, at);
    igh_tensor_set(lse, i, -INFINITY);
    if (c->has_lows) igh_tensor_set(&run->low[side], i, NAN);
    igh_tensor_set(o, ((at[0] * c->rows + at[2]) * c->heads + at[1]) * c->dim, NAN);
  }
  igh_tensor_upload(o);
  igh_tensor_upload(lse);
  igh_tensor_upload(&run->low[side]);
}

static igh_tensor drawn(igf_input *input, ig_backend backend, ig_tensor like) {
  const igh_layout layout = igf_layout(input, &like, IGF_DISTINCT);
  igh_say(igf_call(), " {");
  igh_layout_describe(&layout, igf_call());
  igh_say(igf_call(), " }");
  return igh_tensor_new(backend, like, backend == IG_CPU ? NULL : &layout);
}

static void print_bits(ig_backend backend, merge_run *run, igh_tensor *faults) {
  const char *call = call_names[backend];
  igf_print_bits(call, "o", &run->o[run->written]);
  igf_print_bits(call, "lse", &run->lse[run->written]);
  igf_print_bits(call, "lse_low", &run->low[run->written]);
  igf_print_bits(call, "faults", faults);
}

/* Draws all that must change no bit. The reference's outputs are f64. */
static merge_run run_merge(igf_input *input, const merge_case *c, ig_backend backend) {
  const int target = (int)igf_between(input, A, OUT);
  merge_run run = {.written =
                       backend != IG_CPU && c->dtypes[target] == c->dtypes[OUT] ? target : OUT};
  const int first = (int)igf_between(input, A, B);
  igh_tensor faults = igh_tensor_new(backend, ig_tensor1(NULL, IG_I32, 1), NULL);
  igh_tensor_set(&faults, 0, 0);
  igh_tensor_upload(&faults);
  const ig_context context = {sizeof context, backend, (int32_t)igf_between(input, 0, 2),
                              .faults = faults.view.data};
  igf_machine(igf_bits(input, 2), 0, 0);
  igh_say(igf_call(), "  backend %d, first %d, into %d:", backend, first, run.written);
  for (int side = A; side < SIDES; side++) {
    const bool exact = backend == IG_CPU && side == OUT;
    run.o[side] = drawn(
        input, backend,
        ig_tensor4(NULL, exact ? IG_F64 : c->dtypes[side], c->batch, c->rows, c->heads, c->dim));
    const ig_tensor lse = ig_tensor3(NULL, exact ? IG_F64 : IG_F32, c->batch, c->heads, c->rows);
    run.lse[side] = drawn(input, backend, lse);
    run.low[side] = c->has_lows ? drawn(input, backend, lse) : (igh_tensor){0};
    if (side != OUT) fill_part(c, side, &run);
  }
  igh_say(igf_call(), "\n");
  const ig_merge merge = {sizeof merge,
                          run.o[first].view,
                          run.lse[first].view,
                          run.o[1 - first].view,
                          run.lse[1 - first].view,
                          run.o[run.written].view,
                          run.lse[run.written].view,
                          run.low[first].view,
                          run.low[1 - first].view,
                          run.low[run.written].view};
  const bool served = ig_attention_merge(&context, &merge) == IG_OK;
  if (!served && !igf_prints_bits()) igf_fail(ig_last_error());
  if (!served) igf_print_refusal(call_names[backend]);
  const char *fault = igh_memory_of(backend)->sync();
  if (fault) igf_fail(fault);
  if (backend != IG_CPU && ig_last_kernels()[0]) igf_launched();
  for (int side = A; side < SIDES; side++) {
    if (!igh_tensor_download(&run.o[side]) || !igh_tensor_download(&run.lse[side]) ||
        !igh_tensor_download(&run.low[side])) {
      igf_fail("a byte outside a tensor has changed\n");
    }
  }
  if (!igh_tensor_download(&faults)) igf_fail("a byte beside the fault word has changed\n");
  run.faults = (uint32_t)igh_tensor_get(&faults, 0);
  if (served && igf_prints_bits()) print_bits(backend, &run, &faults);
  igh_tensor_free(&faults);
  return run;
}

static void require_close(const char *name, const igh_tensor *got, const igh_tensor *want) {
  for (int64_t i = 0; i < got->count; i++) {
    const double value = igh_tensor_get(got, i);
    const double wanted = igh_tensor_get(want, i);
    /* One rounding, and f32's errors on terms of a few units. */
    const double allowed = igh_epsilon(got->view.dtype) * fabs(wanted) + 32 * FLT_EPSILON;
    if (value == wanted || (isfinite(wanted) && fabs(value - wanted) <= allowed)) continue;
    igh_say(igf_call(), "  %s[%" PRId64 "] is %.9g, not %.9g\n", name, i, value, wanted);
    igf_fail("a result is wrong\n");
  }
}

/* The two parts together have f32's accuracy in the logarithm of the sum, however large LSE is. */
static void require_close_in_two_parts(const merge_run *got, const merge_run *want) {
  for (int64_t i = 0; i < want->low[OUT].count; i++) {
    const double high = igh_tensor_get(&got->lse[got->written], i);
    const double wanted = igh_tensor_get(&want->lse[OUT], i);
    const double error =
        (high == wanted ? 0 : high - wanted) +
        (igh_tensor_get(&got->low[got->written], i) - igh_tensor_get(&want->low[OUT], i));
    if (!(fabs(error) <= 64 * FLT_EPSILON)) igf_fail("lse + lse_low is wrong\n");
  }
}

/* It leaves a margin round the rule's edges, where rounding decides. */
static void require_right_faults(const merge_case *c, const merge_run *run,
                                 const merge_run *parts) {
  bool must = false;
  bool may = false;
  for (int64_t i = 0; i < parts->lse[A].count && !c->has_lows; i++) {
    const double a = igh_tensor_get(&parts->lse[A], i);
    const double b = igh_tensor_get(&parts->lse[B], i);
    const double size = fabs(fmax(a, b));
    must |= size >= 1025 && fabs(a - b) < 19;
    may |= size >= 1023 && fabs(a - b) < 21 + size * 0x1p-17;
  }
  if (run->faults == (must ? IG_FAULT_LARGE_LSE : 0) || (may && run->faults == IG_FAULT_LARGE_LSE))
    return;
  igf_fail("the fault word is wrong\n");
}

static void require_same(const igh_tensor *one, const igh_tensor *other, const char *claim) {
  if (igh_tensor_first_difference(one, other) >= 0) igf_fail(claim);
}

static void judge(const merge_case *c, const merge_run *want, const merge_run *one,
                  const merge_run *other) {
  require_close("o", &one->o[one->written], &want->o[OUT]);
  require_close("lse", &one->lse[one->written], &want->lse[OUT]);
  require_close_in_two_parts(one, want);
  require_right_faults(c, want, want);
  require_right_faults(c, one, want);
  require_same(&one->low[one->written], &other->low[other->written], "two runs differ in bits\n");
  require_same(&one->o[one->written], &other->o[other->written], "two runs differ in bits\n");
  require_same(&one->lse[one->written], &other->lse[other->written], "two runs differ in bits\n");
  for (int side = A; side < SIDES; side++) {
    if (side != OUT && side != one->written) {
      require_same(&one->o[side], &want->o[side], "an input has changed\n");
      require_same(&one->low[side], &want->low[side], "an input has changed\n");
      require_same(&one->lse[side], &want->lse[side], "an input has changed\n");
    }
  }
}

void igf_target(igf_input *input) {
  static const ig_dtype dtypes[] = {IG_F32, IG_BF16, IG_F16};
  static const double means[] = {0, -1000, 1e30, 3e7};
  static const double spreads[] = {1, 8, 200};
  merge_case c = {.values = {igf_bits(input, 4)}};
  c.batch = igf_extent(input, 0, 3);
  c.rows = igf_extent(input, 0, 20);
  c.heads = igf_extent(input, 0, 3);
  c.dim = igf_extent(input, 1, 512);
  for (int side = A; side < SIDES; side++) c.dtypes[side] = IGF_PICK(input, dtypes);
  c.lse_mean = IGF_PICK(input, means);
  c.lse_spread = IGF_PICK(input, spreads);
  c.has_lows = igf_one_in(input, 2);
  igh_say(igf_call(), "ig_attention_merge of [%d, %d, %d, %d], %s and %s to %s, LSE %g +- %g%s\n",
          (int)c.batch, (int)c.rows, (int)c.heads, (int)c.dim, igh_dtype_name(c.dtypes[A]),
          igh_dtype_name(c.dtypes[B]), igh_dtype_name(c.dtypes[OUT]), c.lse_mean, c.lse_spread,
          c.has_lows ? " with low parts" : "");

  merge_run want = run_merge(input, &c, IG_CPU);
  merge_run one = run_merge(input, &c, IG_CUDA);
  merge_run other = run_merge(input, &c, IG_CUDA_PORTABLE);
  if (!igf_prints_bits()) judge(&c, &want, &one, &other);
  merge_run *runs[] = {&want, &one, &other};
  for (int i = 0; i < 3 * SIDES; i++) {
    igh_tensor_free(&runs[i / SIDES]->o[i % SIDES]);
    igh_tensor_free(&runs[i / SIDES]->lse[i % SIDES]);
    igh_tensor_free(&runs[i / SIDES]->low[i % SIDES]);
  }
}
