/* ig_attention_merge against values known without it. Its fuzz target covers the layouts. */
#include <criterion/criterion.h>
#include <float.h>
#include <math.h>
#include <stddef.h>
#include <string.h>

#include "fuzz/harness/tensor.h"

static ig_context context_for(ig_backend backend) {
  if (backend != IG_CPU && !igh_has_device()) cr_skip_test("IG_CUDA has no device here");
  return (ig_context){.size = sizeof(ig_context), .backend = backend};
}

static igh_tensor holding(ig_backend backend, ig_tensor like, const double *values) {
  igh_tensor tensor = igh_tensor_new(backend, like, NULL);
  for (int64_t i = 0; i < tensor.count; i++) igh_tensor_set(&tensor, i, values[i]);
  igh_tensor_upload(&tensor);
  return tensor;
}

static void expect_values(ig_backend backend, igh_tensor *tensor, const double *wanted) {
  cr_assert_null(igh_memory_of(backend)->sync());
  cr_assert(igh_tensor_download(tensor));
  for (int64_t i = 0; i < tensor->count; i++) {
    const double got = igh_tensor_get(tensor, i);
    const double allowed = isinf(wanted[i]) ? 0 : 16 * FLT_EPSILON * fmax(1, fabs(wanted[i]));
    cr_expect(got == wanted[i] || fabs(got - wanted[i]) <= allowed, "[%d] is %g, not %g", (int)i,
              got, wanted[i]);
  }
  igh_tensor_free(tensor);
}

static void check_known_rows(ig_backend backend) {
  const ig_context context = context_for(backend);
  const ig_tensor o = ig_tensor4(NULL, IG_F32, 1, 6, 1, 1);
  const ig_tensor lse = ig_tensor3(NULL, IG_F32, 1, 1, 6);
  igh_tensor o_a = holding(backend, o, (double[]){4, 1, NAN, NAN, 2, 1});
  igh_tensor o_b = holding(backend, o, (double[]){8, NAN, 5, NAN, 6, 3});
  igh_tensor lse_a = holding(backend, lse, (double[]){0, 7, -INFINITY, -INFINITY, 500, -FLT_MAX});
  igh_tensor lse_b =
      holding(backend, lse, (double[]){log(3), -INFINITY, -900, -INFINITY, 500, -FLT_MAX});
  const ig_merge merge = {sizeof merge, o_a.view, lse_a.view, o_b.view,
                          lse_b.view,   o_a.view, lse_a.view};
  cr_assert_eq(ig_attention_merge(&context, &merge), IG_OK, "%s", ig_last_error());
  expect_values(backend, &o_a, (double[]){7, 1, 5, 0, 4, 2});
  expect_values(backend, &lse_a, (double[]){log(4), 7, -900, -INFINITY, 500 + log(2), -FLT_MAX});
  igh_tensor_free(&o_b);
  igh_tensor_free(&lse_b);
}

Test(merge, known_rows_in_place_on_the_cpu) { check_known_rows(IG_CPU); }
Test(merge, known_rows_in_place_on_the_device) { check_known_rows(IG_CUDA); }

/* Three keys against one, at a logit that hides both counts from an f32 LSE. In the last three
 * rows one part has all the weight. */
static void check_large_rows(ig_backend backend, bool has_lows) {
  ig_context context = context_for(backend);
  const ig_tensor o = ig_tensor4(NULL, IG_F32, 1, 5, 1, 1);
  const ig_tensor lse = ig_tensor3(NULL, IG_F32, 1, 1, 5);
  igh_tensor faults = igh_tensor_new(backend, ig_tensor1(NULL, IG_I32, 1), NULL);
  igh_tensor_set(&faults, 0, 0);
  igh_tensor_upload(&faults);
  context.faults = faults.view.data;
  igh_tensor o_a = holding(backend, o, (double[]){4, 4, NAN, 4, 4});
  igh_tensor o_b = holding(backend, o, (double[]){8, 8, 8, 8, 8});
  igh_tensor lse_a = holding(backend, lse, (double[]){-FLT_MAX, 1e9, -INFINITY, 2e9, -FLT_MAX});
  igh_tensor lse_b = holding(backend, lse, (double[]){-FLT_MAX, 1e9, 1e9, 1e9, 3});
  igh_tensor low_a = holding(backend, lse, (double[]){0, 0, NAN, 1, 1});
  igh_tensor low_b = holding(backend, lse, (double[]){log(3), log(3), 2, 2, 0});
  /* A caller of the first release has no room for the low parts. */
  const size_t size = has_lows ? sizeof(ig_merge) : offsetof(ig_merge, lse_low_a);
  const ig_merge merge = {size,     o_a.view,   lse_a.view, o_b.view,   lse_b.view,
                          o_a.view, lse_a.view, low_a.view, low_b.view, low_a.view};
  cr_assert_eq(ig_attention_merge(&context, &merge), IG_OK, "%s", ig_last_error());
  cr_assert_null(igh_memory_of(backend)->sync());
  cr_assert(igh_tensor_download(&faults));
  cr_expect_eq(igh_tensor_get(&faults, 0), has_lows ? 0 : IG_FAULT_LARGE_LSE);
  igh_tensor_free(&faults);
  expect_values(backend, &lse_a, (double[]){-FLT_MAX, 1e9, 1e9, 2e9, 3});
  expect_values(backend, &o_a, has_lows ? (double[]){7, 7, 8, 4, 8} : (double[]){6, 6, 8, 4, 8});
  if (has_lows) expect_values(backend, &low_a, (double[]){log(4), log(4), 2, 1, 0});
  if (!has_lows) igh_tensor_free(&low_a);
  igh_tensor_free(&o_b);
  igh_tensor_free(&lse_b);
  igh_tensor_free(&low_b);
}

Test(merge, low_parts_weigh_large_rows_on_the_cpu) { check_large_rows(IG_CPU, true); }
Test(merge, low_parts_weigh_large_rows_on_the_device) { check_large_rows(IG_CUDA, true); }
Test(merge, large_rows_without_low_parts_fault_on_the_cpu) { check_large_rows(IG_CPU, false); }
Test(merge, large_rows_without_low_parts_fault_on_the_device) { check_large_rows(IG_CUDA, false); }

enum { ROWS = 9, HEADS = 2, DIM = 5, CUT = 4, ELEMENTS = ROWS * HEADS * DIM };

typedef struct {
  double o[ELEMENTS], lse[HEADS * ROWS];
} result;

static ig_tensor o_of(result *of) { return ig_tensor4(of->o, IG_F64, 1, ROWS, HEADS, DIM); }
static ig_tensor lse_of(result *of) { return ig_tensor3(of->lse, IG_F64, 1, HEADS, ROWS); }

static result attend(const double *x, int64_t first_key, int64_t keys) {
  const ig_context cpu = context_for(IG_CPU);
  result found;
  const ig_tensor k = ig_tensor4(x + first_key * HEADS * DIM, IG_F64, 1, keys, HEADS, DIM);
  const ig_attention attention = {.size = sizeof attention,
                                  .q = ig_tensor4(x, IG_F64, 1, ROWS, HEADS, DIM),
                                  .k = k,
                                  .v = k,
                                  .o = o_of(&found),
                                  .lse = lse_of(&found),
                                  .mask = IG_MASK_CAUSAL,
                                  .align = IG_ALIGN_TOP_LEFT,
                                  .k_start = first_key,
                                  .dropout = 0.25};
  cr_assert_eq(ig_attention_forward(&cpu, &attention), IG_OK, "%s", ig_last_error());
  return found;
}

Test(merge, two_shards_of_keys_give_the_whole) {
  igh_random random = {1};
  double x[ELEMENTS];
  for (int i = 0; i < ELEMENTS; i++) x[i] = igh_random_normal(&random);
  const result whole = attend(x, 0, ROWS);
  result a = attend(x, 0, CUT);
  result b = attend(x, CUT, ROWS - CUT);
  result merged;
  const ig_context cpu = context_for(IG_CPU);
  const ig_merge merge = {sizeof merge, o_of(&a),      lse_of(&a),     o_of(&b),
                          lse_of(&b),   o_of(&merged), lse_of(&merged)};
  cr_assert_eq(ig_attention_merge(&cpu, &merge), IG_OK, "%s", ig_last_error());
  for (int i = 0; i < ELEMENTS; i++) cr_expect_float_eq(merged.o[i], whole.o[i], 1e-14);
  for (int i = 0; i < HEADS * ROWS; i++) cr_expect_float_eq(merged.lse[i], whole.lse[i], 1e-14);
}

static void expect_refusal(const ig_merge *merge, const char *words) {
  const ig_context cpu = context_for(IG_CPU);
  cr_expect_eq(ig_attention_merge(&cpu, merge), IG_INVALID_ARGUMENT);
  cr_expect_not_null(strstr(ig_last_error(), words), "%s", ig_last_error());
}

Test(merge, a_refusal_names_the_field) {
  static result a;
  static result b;
  const ig_merge good = {sizeof good, o_of(&a), lse_of(&a), o_of(&b),
                         lse_of(&b),  o_of(&a), lse_of(&a)};
  ig_merge bad = good;
  bad.o_b.shape[1] = CUT;
  expect_refusal(&bad, "merge.o_b.shape[1] (seq_q) is 4; expected 9");
  bad = good;
  bad.lse_b.dtype = IG_BF16;
  expect_refusal(&bad, "merge.lse_b.dtype is bf16");
  bad = good;
  bad.lse.ndim = 0;
  expect_refusal(&bad, "merge.lse.ndim is 0");
  bad = good;
  bad.o_a.strides[1] = 0;
  expect_refusal(&bad, "overlaps merge.o_a");
  bad = good;
  bad.lse_low_a = lse_of(&b);
  expect_refusal(&bad, "merge.lse_low.ndim is 0");
  expect_refusal(NULL, "merge is NULL");
}
