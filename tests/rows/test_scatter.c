/* Scatter-add gives the right values. */
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "tests/rows/rows_case.h"

TestSuite(scatter, .init = igt_need_device);

static void check(igh_rows_spec spec) {
  igh_rows test = igh_rows_new(spec);
  igt_check_scatter(&test);
  igh_rows_free(&test);
}

static igh_rows ones_into_zeros(igh_rows_spec spec) {
  igh_rows test = igh_rows_new(spec);
  igt_fill(&test.table, 0);
  igt_fill(&test.values, 1);
  igt_fill(&test.ids, 0);
  return test;
}

static void assert_only_row(const igh_rows *test, int64_t row, double value) {
  for (int64_t i = 0; i < test->table.count; i++) {
    const double got = igh_tensor_get(&test->table, i);
    cr_assert_eq(got, i / test->spec.width == row ? value : 0, "element %d is %g", (int)i, got);
  }
}

Test(scatter, every_number_of_sort_passes_matches_the_reference) {
  const int64_t rows[] = {1, 511, 512, (1 << 18) - 1, 1 << 18};
  for (size_t i = 0; i < sizeof rows / sizeof rows[0]; i++) {
    for (int64_t count = 16384; count <= 16385; count++) {
      check((igh_rows_spec){.rows = rows[i], .count = count, .width = 1, .spread = IGH_SOME_BAD});
    }
  }
}

Test(scatter, many_ids_sort_by_wider_digits) {
  const int64_t rows[] = {1023, 1024, (1 << 20) - 1, 1 << 20};
  for (size_t i = 0; i < sizeof rows / sizeof rows[0]; i++) {
    check((igh_rows_spec){.rows = rows[i], .count = 65536, .width = 1, .spread = IGH_SOME_BAD});
  }
}

Test(scatter, bad_ids_are_skipped_and_reported) {
  const double ids[] = {1, -1, 4, 0x1p32 + 1, 1};
  igh_rows test = ones_into_zeros((igh_rows_spec){.rows = 4, .count = 5, .width = 8});
  for (int i = 0; i < 5; i++) igh_tensor_set(&test.ids, i, ids[i]);
  igh_tensor_set(&test.values, 8, NAN);
  igh_tensor_set(&test.faults, 0, IG_FAULT_BAD_LENGTH);
  igt_scatter(&test);
  assert_only_row(&test, 1, 2);
  cr_assert_eq(igh_rows_faults(&test), IG_FAULT_BAD_ID | IG_FAULT_BAD_LENGTH);

  igt_fill(&test.ids, 1);
  igt_fill(&test.values, 1);
  igt_fill(&test.faults, 0);
  igt_scatter(&test);
  assert_only_row(&test, 1, 7);
  cr_assert_eq(igh_rows_faults(&test), 0);
  igh_rows_free(&test);
}

Test(scatter, the_padding_id_is_skipped_at_every_count) {
  const int64_t counts[] = {769, 5000, 20000};
  for (size_t i = 0; i < sizeof counts / sizeof counts[0]; i++) {
    igh_rows test = ones_into_zeros(
        (igh_rows_spec){.rows = 10, .count = counts[i], .width = 8, .has_padding_id = true});
    igh_tensor_set(&test.ids, counts[i] - 1, 3);
    igt_scatter(&test);
    assert_only_row(&test, 3, 1);
    cr_assert_eq(igh_rows_faults(&test), 0);
    igh_rows_free(&test);
  }
}

Test(scatter, a_bf16_sum_is_rounded_once) {
  igh_rows test = ones_into_zeros((igh_rows_spec){
      .rows = 1, .count = 4096, .width = 1, .table_type = IG_BF16, .values_type = IG_BF16});
  igt_scatter(&test);
  assert_only_row(&test, 0, 4096);
  igh_rows_free(&test);
}

Test(scatter, the_mean_of_ones_is_one) {
  const int64_t counts[] = {41, 64, 97, 16385};
  for (size_t i = 0; i < sizeof counts / sizeof counts[0]; i++) {
    igh_rows test =
        ones_into_zeros((igh_rows_spec){.rows = 2, .count = counts[i], .width = 4, .mean = true});
    igt_scatter(&test);
    assert_only_row(&test, 0, 1);
    igh_rows_free(&test);
  }
}

Test(scatter, broadcast_inputs_match_the_reference) {
  const igh_rows_spec base = {.rows = 9, .count = 700, .width = 8, .weighted = true};
  igh_rows_spec spec = base;
  spec.weights_layout.broadcast = 1;
  for (unsigned axes = 1; axes <= 3; axes++) {
    spec.values_layout.broadcast = axes;
    check(spec);
  }
  spec = base;
  spec.per_element = true;
  for (unsigned axes = 1; axes <= 3; axes++) {
    spec.ids_layout.broadcast = axes;
    check(spec);
    cr_assert_not_null(strstr(ig_last_kernels(), axes == 1 ? "by element" : "by row"));
  }
}

/* With few ids it reads them all, and with many it searches the sorted ones. */
Test(scatter, overwriting_wide_rows_clears_those_that_no_id_names) {
  const int64_t counts[] = {400, 9000, 16500};
  for (size_t i = 0; i < sizeof counts / sizeof counts[0]; i++) {
    check((igh_rows_spec){.rows = 1500,
                          .count = counts[i],
                          .width = 128,
                          .spread = i == 0 ? IGH_SOME_BAD : IGH_ZIPF,
                          .overwrite = true,
                          .has_padding_id = true,
                          .padding_id = 2,
                          .table_layout.pad = {4},
                          .max_sms = 1 + (int)i % 2});
  }
}

Test(scatter, one_launch_holds_as_many_rows_as_ids) {
  igh_rows test =
      igh_rows_new((igh_rows_spec){.rows = 1 << 19, .count = 8192, .width = 1, .max_sms = 1});
  for (int64_t i = 0; i < 8192; i++) igh_tensor_set(&test.ids, i, (double)(i * 64));
  igt_check_scatter(&test);
  cr_expect_not_null(strstr(ig_last_kernels(), "one launch"));
  igh_rows_free(&test);
}

Test(scatter, a_row_may_be_wider_than_the_grid) {
  check((igh_rows_spec){.rows = 3, .count = 200, .width = 1101, .overwrite = true, .max_sms = 1});
}

Test(scatter, empty_tensors_match_the_reference) {
  for (int empty = 1; empty < 32; empty++) {
    check((igh_rows_spec){.rows = empty & 1 ? 0 : 2,
                          .count = empty & 2 ? 0 : 70,
                          .width = empty & 4 ? 0 : 8,
                          .per_element = (empty & 8) != 0,
                          .overwrite = (empty & 16) != 0,
                          .spread = IGH_SOME_BAD});
  }
}

Test(scatter, a_short_workspace_is_refused_before_any_write) {
  const igh_rows_spec spec = {.rows = 9, .count = 700, .width = 8, .overwrite = true};
  igh_rows test = igh_rows_new(spec);
  igh_rows untouched = igh_rows_new(spec);
  igh_rows_upload(&test);
  ig_context context = igh_rows_context(&test, IGH_SCATTER_ADD);
  context.workspace_bytes--;
  const ig_rows args = igh_rows_args(&test);
  cr_assert_eq(ig_scatter_add(&context, &args), IG_WORKSPACE_TOO_SMALL);
  igt_rows_finish(&test, IGH_SCATTER_ADD);
  igt_assert_same_bits(&test.table, &untouched.table, &test);
  igh_rows_free(&test);
  igh_rows_free(&untouched);
}

static ig_status query(int64_t rows, int64_t count, int64_t width, size_t *bytes) {
  const ig_rows args = {.size = sizeof args,
                        .table = ig_tensor2(NULL, IG_BF16, rows, width),
                        .ids = ig_tensor1(NULL, IG_I64, count),
                        .values = ig_tensor2(NULL, IG_BF16, count, width)};
  return ig_scatter_add_workspace(&(ig_context){.size = sizeof(ig_context)}, &args, bytes);
}

Test(scatter, the_workspace_is_linear_in_the_ids_and_ignores_the_table) {
  const int64_t width = 768;
  for (int64_t count = 1; count < INT32_MAX; count *= 7) {
    size_t small = 0;
    size_t large = 0;
    cr_assert_eq(query(1, count, width, &small), IG_OK);
    cr_assert_eq(query(INT32_MAX, count, width, &large), IG_OK);
    cr_assert_eq(small, large);
    cr_assert_leq(small, (size_t)(count * (17 + width / 7) + 300000));
  }
}

Test(scatter, an_entry_past_64_bits_is_refused) {
  const int64_t rows = (int64_t)1 << 33;
  size_t bytes = 0;
  cr_assert_eq(query(rows - 1, INT32_MAX, 1, &bytes), IG_OK, "%s", ig_last_error());
  cr_assert_eq(query(rows, INT32_MAX, 1, &bytes), IG_UNSUPPORTED);
  cr_assert_not_null(strstr(ig_last_error(), "table"));
}
