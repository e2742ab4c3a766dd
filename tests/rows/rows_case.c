#include "tests/rows/rows_case.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "fuzz/harness/element.h"
#include "fuzz/harness/memory.h"

/* f32 roundings allowed, as a share of the sum of the absolute terms. */
static const double sum_epsilons = 8;

const ig_dtype igt_float_types[IGT_FLOAT_TYPES] = {IG_F32, IG_F16, IG_BF16};

void igt_need_device(void) {
  if (!igh_has_device()) cr_skip_test("IG_CUDA has no device here");
}

static igt_rows allocate(igt_rows_spec spec, ig_backend backend) {
  if (spec.table_type == 0) spec.table_type = IG_F32;
  if (spec.values_type == 0) spec.values_type = IG_F32;
  if (spec.id_type == 0) spec.id_type = IG_I64;
  const ig_tensor table = ig_tensor2(NULL, spec.table_type, spec.rows, spec.width);
  const ig_tensor values = ig_tensor2(NULL, spec.values_type, spec.count, spec.width);
  const ig_tensor ids = spec.per_element ? ig_tensor2(NULL, spec.id_type, spec.count, spec.width)
                                         : ig_tensor1(NULL, spec.id_type, spec.count);
  igt_rows test = {.spec = spec,
                   .backend = backend,
                   .table = igh_tensor_new(backend, table, &spec.table_layout),
                   .ids = igh_tensor_new(backend, ids, &spec.ids_layout),
                   .values = igh_tensor_new(backend, values, &spec.values_layout),
                   .faults = igh_tensor_new(backend, ig_tensor1(NULL, IG_I32, 1), NULL)};
  if (spec.weighted) {
    test.weights =
        igh_tensor_new(backend, ig_tensor1(NULL, IG_F32, spec.count), &spec.weights_layout);
  }
  igh_tensor_set(&test.faults, 0, 0);
  (void)snprintf(test.name, sizeof test.name,
                 "%s %" PRId64 "x%" PRId64 " table, %" PRId64
                 " %s values, %s ids, spread %d, per_element %d weighted %d mean %d overwrite %d "
                 "padding %d max_sms %d seed %" PRIu64,
                 igh_dtype_name(spec.table_type), spec.rows, spec.width, spec.count,
                 igh_dtype_name(spec.values_type), igh_dtype_name(spec.id_type), (int)spec.spread,
                 spec.per_element, spec.weighted, spec.mean, spec.overwrite, spec.has_padding_id,
                 spec.max_sms, spec.seed);
  return test;
}

static int64_t draw_id(const igt_rows_spec *spec, igh_random *random) {
  if (spec->rows == 0) return 0;
  switch (spec->spread) {
    case IGT_ZIPF:
      return (int64_t)pow((double)spec->rows, igh_random_uniform(random)) - 1;
    case IGT_ONE_ID:
      return spec->rows / 2;
    case IGT_SOME_BAD:
      return igh_random_between(random, -2, spec->rows + 1);
    default:
      return igh_random_between(random, 0, spec->rows - 1);
  }
}

igt_rows igt_rows_new(igt_rows_spec spec) {
  igt_rows test = allocate(spec, IG_CUDA);
  igh_random random = {spec.seed};
  igh_tensor_randomise(&test.table, igh_random_fork(random, 1), 0, 1);
  igh_tensor_randomise(&test.values, igh_random_fork(random, 2), 0, 1);
  igh_tensor_randomise(&test.weights, igh_random_fork(random, 3), 0.5, 1);
  for (int64_t i = 0; i < test.ids.count; i++) {
    igh_tensor_set(&test.ids, i, (double)draw_id(&spec, &random));
  }
  return test;
}

void igt_rows_free(igt_rows *test) {
  igh_tensor *tensors[] = {&test->table, &test->ids, &test->values, &test->weights, &test->faults};
  for (size_t i = 0; i < sizeof tensors / sizeof tensors[0]; i++) igh_tensor_free(tensors[i]);
  if (test->workspace.data != NULL) igh_workspace_free(&test->workspace);
}

static bool one_in(igh_random *random, int64_t n) { return igh_random_between(random, 1, n) == 1; }

static int64_t draw_size(igh_random *random, int64_t most) {
  return (int64_t)pow((double)most + 1, igh_random_uniform(random));
}

igt_rows_spec igt_rows_random_spec(igh_random *random, int64_t most_ids) {
  igt_rows_spec spec = {.seed = igh_random_bits(random)};
  spec.rows = draw_size(random, 3000);
  spec.count = draw_size(random, most_ids);
  spec.width = draw_size(random, 9) * (one_in(random, 3) ? 1 : 8);
  spec.table_type = igt_float_types[igh_random_between(random, 0, IGT_FLOAT_TYPES - 1)];
  spec.values_type = igt_float_types[igh_random_between(random, 0, IGT_FLOAT_TYPES - 1)];
  spec.id_type = one_in(random, 2) ? IG_I32 : IG_I64;
  spec.spread = (igt_spread)igh_random_between(random, 0, IGT_SPREADS - 1);
  spec.per_element = one_in(random, 5);
  spec.weighted = one_in(random, 2);
  spec.mean = one_in(random, 3);
  spec.overwrite = one_in(random, 3);
  spec.has_padding_id = one_in(random, 3);
  if (spec.has_padding_id) spec.padding_id = igh_random_between(random, -1, 1);
  return spec;
}

static igh_layout draw_layout(igh_random *random, bool matrix) {
  igh_layout layout = {0};
  if (one_in(random, 2)) layout.pad[0] = igh_random_between(random, 1, 2) * 4;
  if (one_in(random, 3)) layout.flip = 1;
  if (one_in(random, 2)) return layout; /* vectors may still fit */
  layout.misalign = igh_random_between(random, 0, 3);
  if (matrix) {
    if (one_in(random, 3)) memcpy(layout.order, (int[]){1, 0, 2, 3}, sizeof layout.order);
    layout.pad[1] = igh_random_between(random, 0, 1);
    layout.flip |= one_in(random, 3) ? 2 : 0;
  }
  return layout;
}

void igt_rows_vary_storage(igt_rows_spec *spec, igh_random *random) {
  spec->table_layout = draw_layout(random, true);
  spec->values_layout = draw_layout(random, true);
  spec->ids_layout = draw_layout(random, spec->per_element);
  spec->weights_layout = draw_layout(random, false);
  spec->max_sms = (int32_t)igh_random_between(random, 0, 3);
  spec->workspace_dirt = (igh_dirt)igh_random_between(random, 0, IGH_DIRT_KINDS - 1);
  spec->workspace_misalign = (size_t)igh_random_between(random, 0, 255);
}

void igt_fill(igh_tensor *tensor, double value) {
  for (int64_t i = 0; i < tensor->count; i++) igh_tensor_set(tensor, i, value);
}

void igt_rows_upload(igt_rows *test) {
  igh_tensor_upload(&test->table);
  igh_tensor_upload(&test->ids);
  igh_tensor_upload(&test->values);
  igh_tensor_upload(&test->weights);
  igh_tensor_upload(&test->faults);
}

ig_rows igt_rows_args(const igt_rows *test) {
  return (ig_rows){.size = sizeof(ig_rows),
                   .table = test->table.view,
                   .ids = test->ids.view,
                   .values = test->values.view,
                   .weights = test->weights.view,
                   .has_padding_id = test->spec.has_padding_id,
                   .mean = test->spec.mean,
                   .overwrite = test->spec.overwrite,
                   .padding_id = test->spec.padding_id};
}

ig_context igt_rows_context(igt_rows *test) {
  ig_context context = {.size = sizeof context,
                        .backend = test->backend,
                        .max_sms = test->spec.max_sms,
                        .faults = test->faults.view.data};
  const ig_rows args = igt_rows_args(test);
  cr_assert_eq(ig_scatter_add_workspace(&context, &args, &context.workspace_bytes), IG_OK, "%s: %s",
               test->name, ig_last_error());
  if (test->workspace.data != NULL) igh_workspace_free(&test->workspace);
  test->workspace =
      igh_workspace_new(test->backend, context.workspace_bytes, test->spec.workspace_misalign);
  igh_workspace_soil(&test->workspace, test->spec.workspace_dirt, test->spec.seed);
  context.workspace = test->workspace.data;
  return context;
}

void igt_rows_finish(igt_rows *test) {
  const char *error = igh_memory_of(test->backend)->sync();
  cr_assert_null(error, "%s: %s", test->name, error);
  cr_assert(igh_tensor_download(&test->table), "%s: wrote round the table", test->name);
  cr_assert(igh_tensor_download(&test->values), "%s: wrote round the values", test->name);
  cr_assert(test->workspace.data == NULL || igh_workspace_is_intact(&test->workspace),
            "%s: wrote round the workspace", test->name);
  cr_assert(igh_tensor_download(&test->faults), "%s: wrote round the fault word", test->name);
}

void igt_scatter(igt_rows *test) {
  igt_rows_upload(test);
  const ig_context context = igt_rows_context(test);
  const ig_rows args = igt_rows_args(test);
  cr_assert_eq(ig_scatter_add(&context, &args), IG_OK, "%s: %s", test->name, ig_last_error());
  igt_rows_finish(test);
}

void igt_gather(igt_rows *test) {
  igt_fill(&test->values, NAN);
  igt_rows_upload(test);
  const ig_context context = {.size = sizeof context,
                              .backend = test->backend,
                              .max_sms = test->spec.max_sms,
                              .faults = test->faults.view.data};
  ig_rows args = igt_rows_args(test);
  args.mean = args.overwrite = false;
  cr_assert_eq(ig_gather(&context, &args), IG_OK, "%s: %s", test->name, ig_last_error());
  igt_rows_finish(test);
}

uint32_t igt_faults(const igt_rows *test) { return (uint32_t)igh_tensor_get(&test->faults, 0); }

static void copy_mirror(igh_tensor *to, const igh_tensor *from, bool absolute) {
  for (int64_t i = 0; i < to->count; i++) {
    const double value = igh_tensor_get(from, i);
    igh_tensor_set(to, i, absolute ? fabs(value) : value);
  }
}

static igt_rows reference_of(igt_rows *test, bool absolute) {
  igt_rows_upload(test); /* settles the mirrors of broadcast tensors */
  igt_rows_spec spec = test->spec;
  spec.table_type = spec.values_type = IG_F64;
  igt_rows reference = allocate(spec, IG_CPU);
  copy_mirror(&reference.table, &test->table, absolute);
  copy_mirror(&reference.values, &test->values, absolute);
  copy_mirror(&reference.weights, &test->weights, absolute);
  copy_mirror(&reference.ids, &test->ids, false);
  return reference;
}

/* One rounding to the result's type, after f32 arithmetic on terms of total size `magnitude`. */
static void assert_close(const igh_tensor *got, const igh_tensor *want, const igh_tensor *magnitude,
                         const char *name) {
  const ig_dtype type = got->view.dtype;
  const double rounding = igh_epsilon(type) / 2;
  const double summing = sum_epsilons * igh_epsilon(IG_F32);
  const double tiniest = igh_tiniest(type);
  for (int64_t i = 0; i < got->count; i++) {
    const double expected = igh_tensor_get(want, i);
    const double allowed =
        rounding * fabs(expected) + summing * fabs(igh_tensor_get(magnitude, i)) + tiniest;
    if (fabs(igh_tensor_get(got, i) - expected) <= allowed) continue;
    cr_assert_fail("%s: [%" PRId64 ", %" PRId64 "] is %.9g, not %.9g within %g", name,
                   i / got->view.shape[1], i % got->view.shape[1], igh_tensor_get(got, i), expected,
                   allowed);
  }
}

void igt_check_scatter(igt_rows *test) {
  igt_rows want = reference_of(test, false);
  igt_rows magnitude = reference_of(test, true);
  igt_scatter(&want);
  igt_scatter(&magnitude);
  if (test->spec.overwrite) igt_fill(&test->table, NAN);
  igt_scatter(test);
  assert_close(&test->table, &want.table, &magnitude.table, test->name);
  cr_assert_eq(igt_faults(test), igt_faults(&want), "%s: fault word", test->name);
  igt_rows_free(&want);
  igt_rows_free(&magnitude);
}

void igt_check_gather(igt_rows *test) {
  igt_rows want = reference_of(test, false);
  igt_gather(&want);
  igt_gather(test);
  assert_close(&test->values, &want.values, &want.values, test->name);
  cr_assert_eq(igt_faults(test), igt_faults(&want), "%s: fault word", test->name);
  igt_rows_free(&want);
}

void igt_assert_same_bits(const igh_tensor *a, const igh_tensor *b, const char *name) {
  const int64_t index = igh_tensor_first_difference(a, b);
  if (index < 0) return;
  cr_assert_fail("%s: element %" PRId64 " is %a, then %a", name, index, igh_tensor_get(a, index),
                 igh_tensor_get(b, index));
}
