/* Gather and scatter-add. */
#include "tests/reference/trial.h"

SUITE(rows);

static ig_tensor matrix(int64_t rows, int64_t width) {
  return ig_tensor2(NULL, IG_F64, rows, width);
}

static ig_rows example(void) {
  return (ig_rows){.table = listed(matrix(3, 2), DOUBLES(1, 2, 3, 4, 5, 6)),
                   .ids = INTEGERS(IG_I32, 2, 0, 2),
                   .values = listed(matrix(3, 2), DOUBLES(10, 20, 30, 40, 50, 60))};
}

Test(rows, gather_copies_weighted_rows) {
  ig_rows rows = example();
  cr_expect_eq(gather(rows), 0);
  expect_values(rows.values, DOUBLES(5, 6, 1, 2, 5, 6));
  rows.weights = listed(ig_tensor1(NULL, IG_F32, 3), DOUBLES(2, -1, 0.5));
  gather(rows);
  expect_values(rows.values, DOUBLES(10, 12, -1, -2, 2.5, 3));
  rows.weights.strides[0] = 0;
  gather(rows);
  expect_values(rows.values, DOUBLES(10, 12, 2, 4, 10, 12));
}

Test(rows, scatter_add_sums_into_the_table) {
  const ig_rows rows = example();
  cr_expect_eq(scatter_add(rows), 0);
  expect_values(rows.table, DOUBLES(31, 42, 3, 4, 65, 86));
}

Test(rows, a_mean_divides_by_the_entries_and_not_the_weights) {
  ig_rows rows = example();
  rows.mean = true;
  rows.weights = listed(ig_tensor1(NULL, IG_F32, 3), DOUBLES(4, 2, 0));
  scatter_add(rows);
  expect_values(rows.table, DOUBLES(61, 82, 3, 4, 25, 46));
}

Test(rows, overwrite_writes_the_whole_table) {
  ig_rows rows = example();
  rows.table = blank(rows.table);
  rows.overwrite = true;
  scatter_add(rows);
  expect_values(rows.table, DOUBLES(30, 40, 0, 0, 60, 80));
}

Test(rows, each_element_may_have_its_own_id) {
  ig_rows rows = example();
  rows.ids = listed(ig_tensor2(NULL, IG_I64, 3, 2), DOUBLES(0, 2, 0, 1, 1, 3));
  rows.mean = true;
  cr_expect_eq(scatter_add(rows), IG_FAULT_BAD_ID);
  expect_values(rows.table, DOUBLES(21, 2, 53, 44, 5, 26));
  cr_expect_eq(gather(rows), IG_FAULT_BAD_ID);
  expect_values(rows.values, DOUBLES(21, 26, 21, 44, 53, 0));
}

Test(rows, bad_ids_neither_wrap_nor_narrow) {
  const ig_rows rows = {.table = filled(matrix(4, 1), 0),
                        .ids = INTEGERS(IG_I64, 1, -1, 4, (INT64_C(1) << 32) + 1, INT64_MIN, 1),
                        .values = filled(matrix(6, 1), 1)};
  cr_expect_eq(scatter_add(rows), IG_FAULT_BAD_ID);
  expect_values(rows.table, DOUBLES(0, 2, 0, 0));
  cr_expect_eq(gather(rows), IG_FAULT_BAD_ID);
  expect_values(rows.values, DOUBLES(2, 0, 0, 0, 0, 2));
}

Test(rows, a_padding_id_in_the_table_is_gathered_but_not_added_to) {
  ig_rows rows = example();
  rows.has_padding_id = true;
  rows.padding_id = 2;
  cr_expect_eq(scatter_add(rows), 0);
  expect_values(rows.table, DOUBLES(31, 42, 3, 4, 5, 6));
  cr_expect_eq(gather(rows), 0);
  expect_values(rows.values, DOUBLES(5, 6, 31, 42, 5, 6));
}

Test(rows, a_padding_id_outside_the_table_is_no_fault) {
  ig_rows rows = example();
  rows.ids = INTEGERS(IG_I32, -100, 1, -100);
  rows.weights = listed(ig_tensor1(NULL, IG_F32, 3), DOUBLES(NAN, 1, NAN));
  rows.has_padding_id = true;
  rows.padding_id = -100;
  cr_expect_eq(scatter_add(rows), 0);
  expect_values(rows.table, DOUBLES(1, 2, 33, 44, 5, 6));
  cr_expect_eq(gather(rows), 0);
  expect_values(rows.values, DOUBLES(0, 0, 33, 44, 0, 0));
}

Test(rows, empty_tensors_are_valid) {
  ig_rows no_ids = {
      .table = blank(matrix(2, 1)), .ids = ig_tensor1(NULL, IG_I32, 0), .values = matrix(0, 1)};
  cr_expect_eq(gather(no_ids), 0);
  no_ids.overwrite = true;
  cr_expect_eq(scatter_add(no_ids), 0);
  expect_values(no_ids.table, DOUBLES(0, 0));

  const ig_rows no_table = {
      .table = matrix(0, 1), .ids = INTEGERS(IG_I32, 0), .values = blank(matrix(1, 1))};
  cr_expect_eq(scatter_add(no_table), IG_FAULT_BAD_ID);
  cr_expect_eq(gather(no_table), IG_FAULT_BAD_ID);
  expect_values(no_table.values, DOUBLES(0));
}

Test(rows, a_long_sum_does_not_stall) {
  const int64_t count = 4096;
  const ig_rows rows = {.table = filled(ig_tensor2(NULL, IG_BF16, 1, 1), 0),
                        .ids = filled(ig_tensor1(NULL, IG_I32, count), 0),
                        .values = filled(ig_tensor2(NULL, IG_BF16, count, 1), 1)};
  scatter_add(rows);
  expect_values(rows.table, DOUBLES(4096));
}

/* The tables need from none to three passes of the sort; the widths, one to three unpackings. */
Test(rows, both_match_a_plain_loop_in_entry_order) {
  const int64_t shapes[][2] = {{1, 3}, {2, 1100}, {256, 513}, {257, 2}, {70000, 1}};
  const int64_t count = 600;
  igh_random random = {4};
  for (int s = 0; s < COUNT(shapes); s++) {
    const int64_t table_rows = shapes[s][0];
    const int64_t width = shapes[s][1];
    const ig_rows rows = {.table = filled(matrix(table_rows, width), 0),
                          .ids = blank(ig_tensor1(NULL, IG_I64, count)),
                          .values = noise(matrix(count, width))};
    int64_t *ids = rows.ids.data;
    const ig_tensor table = copy_of(rows.table);
    for (int64_t i = 0; i < count; i++) {
      ids[i] = igh_random_between(&random, 0, 40) * 256 % table_rows;
      if (i % 2) ids[i] = table_rows - 1 - ids[i] / 2;
      for (int64_t c = 0; c < width; c++) {
        ((double *)table.data)[ids[i] * width + c] += get(rows.values, i * width + c);
      }
    }
    scatter_add(rows);
    cr_expect(same_bits(rows.table, table), "shape %d", s);
    gather(rows);
    int64_t wrong = 0;
    for (int64_t at = 0; at < count * width; at++) {
      wrong += get(rows.values, at) != get(table, ids[at / width] * width + at % width);
    }
    cr_expect_eq(wrong, 0, "shape %d", s);
  }
}
