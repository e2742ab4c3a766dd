/* Fuzzes ig_attention_merge: the reference's result, in bounds, and the same bits in any layout,
 * in place or not, and with the two parts swapped. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "fuzz/harness/attention_case.h"
#include "fuzz/harness/element.h"
#include "fuzz/targets/target.h"

enum { A, B, OUT, SIDES };

typedef struct {
  int64_t batch, rows, heads, dim;
  ig_dtype dtypes[SIDES];
  double lse_mean, lse_spread;
  igh_random values;
} merge_case;

typedef struct {
  igh_tensor o[SIDES], lse[SIDES];
  int written; /* the side that took the result */
} merge_run;

/* Some rows saw no key, and their O is NaN, which must not show. */
static void fill_part(const merge_case *c, int side, merge_run *run) {
  igh_tensor *o = &run->o[side];
  igh_tensor *lse = &run->lse[side];
  igh_tensor_randomise(o, igh_random_fork(c->values, side), 0, 1);
  igh_tensor_randomise(lse, igh_random_fork(c->values, SIDES + side), c->lse_mean, c->lse_spread);
  igh_random empty = igh_random_fork(c->values, 2 * SIDES + side);
  for (int64_t i = 0; i < lse->count; i++) {
    if (igh_random_between(&empty, 0, 3) != 0) continue;
    int64_t at[4];
    igh_tensor_position(&lse->view, i, at);
    igh_tensor_set(lse, i, -INFINITY);
    igh_tensor_set(o, ((at[0] * c->rows + at[2]) * c->heads + at[1]) * c->dim, NAN);
  }
  igh_tensor_upload(o);
  igh_tensor_upload(lse);
}

static igh_tensor drawn(igf_input *input, ig_backend backend, ig_tensor like) {
  const igh_layout layout = igf_layout(input, &like, IGF_DISTINCT);
  igh_say(igf_call(), " {");
  igh_layout_describe(&layout, igf_call());
  igh_say(igf_call(), " }");
  return igh_tensor_new(backend, like, backend == IG_CPU ? NULL : &layout);
}

/* Draws all that must change no bit. The reference's outputs are f64. */
static merge_run run_merge(igf_input *input, const merge_case *c, ig_backend backend) {
  const int target = (int)igf_between(input, A, OUT);
  merge_run run = {.written =
                       backend != IG_CPU && c->dtypes[target] == c->dtypes[OUT] ? target : OUT};
  const int first = (int)igf_between(input, A, B);
  const ig_context context = {sizeof context, backend, (int32_t)igf_between(input, 0, 2)};
  igf_machine(igf_bits(input, 2), 0, 0);
  igh_say(igf_call(), "  backend %d, first %d, into %d:", backend, first, run.written);
  for (int side = A; side < SIDES; side++) {
    const bool exact = backend == IG_CPU && side == OUT;
    run.o[side] = drawn(
        input, backend,
        ig_tensor4(NULL, exact ? IG_F64 : c->dtypes[side], c->batch, c->rows, c->heads, c->dim));
    run.lse[side] = drawn(input, backend,
                          ig_tensor3(NULL, exact ? IG_F64 : IG_F32, c->batch, c->heads, c->rows));
    if (side != OUT) fill_part(c, side, &run);
  }
  igh_say(igf_call(), "\n");
  const ig_merge merge = {sizeof merge,
                          run.o[first].view,
                          run.lse[first].view,
                          run.o[1 - first].view,
                          run.lse[1 - first].view,
                          run.o[run.written].view,
                          run.lse[run.written].view};
  if (ig_attention_merge(&context, &merge) != IG_OK) igf_fail(ig_last_error());
  const char *fault = igh_memory_of(backend)->sync();
  if (fault) igf_fail(fault);
  if (backend != IG_CPU && ig_last_kernels()[0]) igf_launched();
  for (int side = A; side < SIDES; side++) {
    if (!igh_tensor_download(&run.o[side]) || !igh_tensor_download(&run.lse[side])) {
      igf_fail("a byte outside a tensor has changed\n");
    }
  }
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

static void require_same(const igh_tensor *one, const igh_tensor *other, const char *claim) {
  if (igh_tensor_first_difference(one, other) >= 0) igf_fail(claim);
}

void igf_target(igf_input *input) {
  static const ig_dtype dtypes[] = {IG_F32, IG_BF16, IG_F16};
  static const double means[] = {0, -1000, 1e30};
  static const double spreads[] = {1, 8, 200};
  merge_case c = {.values = {igf_bits(input, 4)}};
  c.batch = igf_extent(input, 0, 3);
  c.rows = igf_extent(input, 0, 20);
  c.heads = igf_extent(input, 0, 3);
  c.dim = igf_extent(input, 1, 512);
  for (int side = A; side < SIDES; side++) c.dtypes[side] = IGF_PICK(input, dtypes);
  c.lse_mean = IGF_PICK(input, means);
  c.lse_spread = IGF_PICK(input, spreads);
  igh_say(igf_call(), "ig_attention_merge of [%d, %d, %d, %d], %s and %s to %s, LSE %g +- %g\n",
          (int)c.batch, (int)c.rows, (int)c.heads, (int)c.dim, igh_dtype_name(c.dtypes[A]),
          igh_dtype_name(c.dtypes[B]), igh_dtype_name(c.dtypes[OUT]), c.lse_mean, c.lse_spread);

  merge_run want = run_merge(input, &c, IG_CPU);
  merge_run one = run_merge(input, &c, IG_CUDA);
  merge_run other = run_merge(input, &c, IG_CUDA_PORTABLE);
  require_close("o", &one.o[one.written], &want.o[OUT]);
  require_close("lse", &one.lse[one.written], &want.lse[OUT]);
  require_same(&one.o[one.written], &other.o[other.written], "two runs differ in bits\n");
  require_same(&one.lse[one.written], &other.lse[other.written], "two runs differ in bits\n");
  for (int side = A; side < SIDES; side++) {
    if (side != OUT && side != one.written) {
      require_same(&one.o[side], &want.o[side], "an input has changed\n");
      require_same(&one.lse[side], &want.lse[side], "an input has changed\n");
    }
  }
  merge_run *runs[] = {&want, &one, &other};
  for (int i = 0; i < 3 * SIDES; i++) {
    igh_tensor_free(&runs[i / SIDES]->o[i % SIDES]);
    igh_tensor_free(&runs[i / SIDES]->lse[i % SIDES]);
  }
}
