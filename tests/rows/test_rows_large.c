/* Sizes that need a real GPU. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "support/element.h"
#include "support/memory.h"
#include "tests/rows/rows_case.h"

TestSuite(rows_large, .init = igt_need_gpu);

static void check_every_spread(igh_rows_spec spec) {
  for (int spread = IGH_UNIFORM; spread <= IGH_ONE_ID; spread++) {
    spec.spread = (igh_spread)spread;
    igh_rows test = igh_rows_new(spec);
    igt_check_scatter(&test);
    if (spread == IGH_UNIFORM) igt_check_gather(&test);
    igh_rows_free(&test);
  }
}

Test(rows_large, hot_and_uniform_ids_in_wide_rows) {
  check_every_spread((igh_rows_spec){.rows = 50000,
                                     .count = 1 << 17,
                                     .width = 768,
                                     .table_type = IG_BF16,
                                     .values_type = IG_BF16});
}

Test(rows_large, hot_and_uniform_ids_in_narrow_rows) {
  check_every_spread((igh_rows_spec){.rows = 50000, .count = 1 << 17, .width = 1});
  check_every_spread((igh_rows_spec){.rows = 100000, .count = 1200000, .width = 4});
  /* Each tile of the sort then has two chunks. */
  check_every_spread(
      (igh_rows_spec){.rows = 3000, .count = 9000000, .width = 1, .values_type = IG_BF16});
}

Test(rows_large, the_short_path_on_a_full_gpu) {
  for (int64_t rows = 50257; rows < 1000000; rows *= 3) {
    check_every_spread((igh_rows_spec){.rows = rows, .count = 16384, .width = 8});
  }
}

Test(rows_large, hot_and_uniform_ids_by_element) {
  check_every_spread(
      (igh_rows_spec){.rows = 999, .count = 20000, .width = 50, .per_element = true});
}

static void check_bags(igh_rows_spec spec) {
  spec.weighted = spec.overwrite = spec.has_padding_id = true;
  for (igh_rows_operation operation = 0; operation < IGH_ROWS_OPERATIONS; operation++) {
    igh_rows test = igh_rows_new(spec);
    igt_check_rows(&test, operation);
    igh_rows_free(&test);
  }
}

Test(rows_large, one_bag_of_a_million_among_a_million_empty_ones) {
  check_bags((igh_rows_spec){.rows = 5000,
                             .count = 1 << 20,
                             .width = 8,
                             .spread = IGH_ZIPF,
                             .bagging = IGH_ONE_BAG,
                             .bags = 1 << 20,
                             .bag_mean = true});
}

/* The larger case goes through its columns by strips. */
Test(rows_large, wide_bags_of_every_kind) {
  for (igh_bagging bagging = IGH_EVEN_BAGS; bagging < IGH_BAGGINGS; bagging++) {
    const int64_t count = bagging % 2 ? 40000 : 8000;
    check_bags((igh_rows_spec){.rows = count / 4,
                               .count = count,
                               .width = 520,
                               .table_type = IG_BF16,
                               .bagging = bagging,
                               .bags = count / 8,
                               .bag_mean = bagging > IGH_RAGGED_BAGS});
  }
}

Test(rows_large, most_entries_of_wide_bags_are_lone) {
  check_bags((igh_rows_spec){
      .rows = 60000, .count = 20000, .width = 1032, .bagging = IGH_RAGGED_BAGS, .bags = 6000});
}

Test(rows_large, one_launch_on_a_full_gpu) {
  const int64_t widths[] = {1, 3, 64, 768, 1301};
  for (size_t i = 0; i < sizeof widths / sizeof widths[0]; i++) {
    check_every_spread((igh_rows_spec){.rows = 3000, .count = 8192, .width = widths[i]});
  }
}

Test(rows_large, an_f32_sum_does_not_stall_at_2_to_the_24) {
  igh_rows test = igh_rows_new((igh_rows_spec){
      .rows = 1, .count = 1 << 25, .width = 1, .id_type = IG_I32, .overwrite = true});
  igt_fill(&test.values, 1);
  igt_scatter(&test);
  cr_assert_eq(igh_tensor_get(&test.table, 0), 0x1p25);
  igh_rows_free(&test);
}

/* Nothing waits between the calls, so a stage that started too early would show. */
Test(rows_large, queued_calls_give_the_same_bits_on_few_multiprocessors_and_on_all) {
  igh_rows_spec spec = {.rows = 50257, .width = 64, .spread = IGH_ZIPF};
  for (spec.count = 4096; spec.count <= 65536; spec.count *= 4) {
    igh_rows tests[2];
    for (int i = 0; i < 2; i++) {
      spec.max_sms = i * 7;
      tests[i] = igh_rows_new(spec);
      igh_rows_upload(&tests[i]);
      const ig_context context = igh_rows_context(&tests[i], IGH_SCATTER_ADD);
      const ig_rows args = igh_rows_args(&tests[i]);
      for (int call = 0; call < 100; call++) cr_assert_eq(ig_scatter_add(&context, &args), IG_OK);
      igt_rows_finish(&tests[i], IGH_SCATTER_ADD);
    }
    igt_assert_same_bits(&tests[0].table, &tests[1].table, &tests[1]);
    for (int i = 0; i < 2; i++) igh_rows_free(&tests[i]);
  }
}

Test(rows_large, a_table_may_pass_2_to_the_31_elements) {
  enum { ROWS = 32769, WIDTH = 65536, ROW_BYTES = 2 * WIDTH };
  const igh_memory *memory = igh_memory_of(IG_CUDA);
  char *table = memory->alloc((size_t)ROWS * ROW_BYTES);
  memory->fill(table, IGH_POISON, (size_t)ROWS * ROW_BYTES);
  igh_rows test = igh_rows_new((igh_rows_spec){.rows = 1,
                                               .count = 2,
                                               .width = WIDTH,
                                               .table_type = IG_BF16,
                                               .values_type = IG_BF16,
                                               .id_type = IG_I32,
                                               .overwrite = true});
  igt_fill(&test.values, 1);
  igh_tensor_set(&test.ids, 1, ROWS - 1);
  igh_rows_upload(&test);
  const ig_context context = igh_rows_context(&test, IGH_SCATTER_ADD);
  ig_rows args = igh_rows_args(&test);
  args.table = ig_tensor2(table, IG_BF16, ROWS, WIDTH);
  cr_assert_eq(ig_scatter_add(&context, &args), IG_OK, "%s", ig_last_error());
  igt_rows_finish(&test, IGH_SCATTER_ADD);

  uint16_t *row = igh_calloc(WIDTH, sizeof *row);
  for (size_t id = 0; id < ROWS; id++) {
    memory->download(row, table + id * ROW_BYTES, ROW_BYTES);
    uint16_t want = 0;
    igh_store(IG_BF16, &want, 0, id == 0 || id == ROWS - 1);
    unsigned wrong_bits = 0;
    for (int column = 0; column < WIDTH; column++) wrong_bits |= row[column] ^ want;
    if (wrong_bits != 0) cr_assert_fail("row %zu is wrong", id);
  }
  free(row);

  igt_fill(&test.values, 0);
  igh_rows_upload(&test);
  args.overwrite = false;
  cr_assert_eq(ig_gather(&context, &args), IG_OK, "%s", ig_last_error());
  igt_rows_finish(&test, IGH_GATHER);
  for (int64_t i = 0; i < test.values.count; i++) {
    if (igh_tensor_get(&test.values, i) != 1) cr_assert_fail("gathered element %d", (int)i);
  }
  igh_rows_free(&test);
  memory->free(table);
}
