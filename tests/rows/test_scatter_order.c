/* Scatter-add's bits follow a row's own entries, in their order, and nothing else. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "support/memory.h"
#include "tests/rows/rows_case.h"

TestSuite(scatter_order, .init = igt_need_device);

static float documented_sum(const igh_rows *test, int64_t row, int64_t column) {
  igt_term *terms = igh_calloc(test->spec.count, sizeof *terms);
  int64_t count = 0;
  for (int64_t i = 0; i < test->spec.count; i++) {
    if (igh_tensor_get(&test->ids, i) != (double)row) continue;
    terms[count++] =
        (igt_term){(float)igh_tensor_get(&test->weights, i),
                   (float)igh_tensor_get(&test->values, i * test->spec.width + column)};
  }
  const float sum = igt_documented_sum(terms, count);
  free(terms);
  return sum;
}

/* Row r gets lengths[r] entries, shuffled among the others. */
static void deal_ids(igh_rows *test, const int64_t *lengths, igh_random random) {
  int64_t dealt = 0;
  for (int64_t row = 0; row < test->spec.rows; row++) {
    for (int64_t i = 0; i < lengths[row]; i++, dealt++) {
      const int64_t place = igh_random_between(&random, 0, dealt);
      igh_tensor_set(&test->ids, dealt, igh_tensor_get(&test->ids, place));
      igh_tensor_set(&test->ids, place, (double)row);
    }
  }
}

static void expect_documented_sums(const int64_t *lengths, int64_t rows, int64_t width) {
  igh_rows_spec spec = {.rows = rows, .width = width, .weighted = true};
  for (int64_t row = 0; row < spec.rows; row++) spec.count += lengths[row];
  igh_rows want = igh_rows_new(spec);
  deal_ids(&want, lengths, (igh_random){5});
  for (int64_t i = 0; i < want.table.count; i++) {
    const float sum = documented_sum(&want, i / spec.width, i % spec.width);
    igh_tensor_set(&want.table, i, (float)igh_tensor_get(&want.table, i) + sum);
  }
  for (spec.max_sms = 0; spec.max_sms < 3; spec.max_sms++) {
    spec.values_layout.misalign = spec.max_sms % 2;
    igh_rows test = igh_rows_new(spec);
    deal_ids(&test, lengths, (igh_random){5});
    igt_scatter(&test);
    igt_assert_same_bits(&want.table, &test.table, &test);
    igh_rows_free(&test);
  }
  igh_rows_free(&want);
}

Test(scatter_order, each_row_is_summed_by_the_documented_tree) {
  const int64_t lengths[] = {1, 63, 64, 65, 0, 128, 129, 16383, 16384, 16385, 2, 32768, 32833, 65};
  expect_documented_sums(lengths, sizeof lengths / sizeof lengths[0], 4);
}

/* On few multiprocessors, so many nodes make a warp take several slices of each. */
Test(scatter_order, many_nodes_keep_to_the_documented_tree) {
  enum { ROWS = 52 };
  int64_t lengths[ROWS] = {1024, 1025, 1500, 64, 257, 321};
  for (int row = 6; row < ROWS; row++) lengths[row] = 59 + 2 * row;
  expect_documented_sums(lengths, ROWS, 164);
}

Test(scatter_order, one_launch_keeps_to_the_documented_tree) {
  const int64_t lengths[] = {1, 63, 64, 65, 0, 128, 129, 7001, 2, 739};
  expect_documented_sums(lengths, sizeof lengths / sizeof lengths[0], 4);
  cr_expect_not_null(strstr(ig_last_kernels(), "one launch"));
}

/* Ids by element always take the sort. */
static void expect_bits_of_ids_by_element(igh_rows_spec spec) {
  igh_rows by_row = igh_rows_new(spec);
  spec.per_element = true;
  igh_rows by_element = igh_rows_copy(&by_row, spec);
  igt_scatter(&by_row);
  const bool one_launch = spec.count <= 8192;
  /* Two blocks take 8 classes at most. */
  const bool short_path = !one_launch && spec.count <= 16384 && spec.rows <= 4096;
  cr_expect((strstr(ig_last_kernels(), "one launch") != NULL) == one_launch &&
                (strstr(ig_last_kernels(), "short path") != NULL) == short_path,
            "%d rows, %d ids: %s", (int)spec.rows, (int)spec.count, ig_last_kernels());
  igt_scatter(&by_element);
  igt_assert_same_bits(&by_row.table, &by_element.table, &by_element);
  cr_expect_eq(igh_rows_faults(&by_row), igh_rows_faults(&by_element));
  igh_rows_free(&by_row);
  igh_rows_free(&by_element);
}

/* Without weights, the sort of one column moves the values themselves. */
Test(scatter_order, weights_of_one_change_no_bit_of_a_single_column) {
  for (ig_dtype type = IG_F32; type <= IG_BF16; type++) {
    igh_rows_spec spec = {.rows = 3000,
                          .count = 20000,
                          .width = 1,
                          .values_type = type,
                          .spread = IGH_ZIPF,
                          .weighted = true};
    igh_rows weighted = igh_rows_new(spec);
    igt_fill(&weighted.weights, 1);
    spec.weighted = false;
    igh_rows plain = igh_rows_copy(&weighted, spec);
    igt_scatter(&weighted);
    igt_scatter(&plain);
    igt_assert_same_bits(&weighted.table, &plain.table, &plain);
    igh_rows_free(&weighted);
    igh_rows_free(&plain);
  }
}

Test(scatter_order, every_path_and_ids_by_element_give_the_same_bits) {
  const int64_t counts[] = {1, 1023, 1025, 8192, 8193, 16384, 16385};
  const int64_t rows[] = {1, 3, 1024, 1025, 4096, 4097};
  for (int i = 0; i < 42; i++) {
    const igh_rows_spec spec = {.rows = rows[i / 7],
                                .count = counts[i % 7],
                                .width = 2,
                                .spread = (igh_spread)((i + i / 12) % IGH_SPREADS),
                                .weighted = true,
                                .mean = i % 5 == 0,
                                .has_padding_id = i % 6 == 0,
                                .max_sms = 2};
    expect_bits_of_ids_by_element(spec);
  }
}

static void check_replays(const igh_memory *memory, int64_t count) {
  igh_rows_spec spec = {.rows = 1000,
                        .count = count,
                        .width = 16,
                        .table_type = IG_BF16,
                        .overwrite = true,
                        .stochastic_rounding = true,
                        .has_rng = true};
  igh_rows replayed = igh_rows_new(spec);
  ig_context context = igh_rows_context(&replayed, IGH_SCATTER_ADD);
  context.stream = memory->stream_new();
  const ig_rows args = igh_rows_args(&replayed);
  memory->capture_begin(context.stream);
  cr_assert_eq(ig_scatter_add(&context, &args), IG_OK, "%s", ig_last_error());
  void *graph = memory->capture_end(context.stream);

  for (int spread = 0; spread < IGH_SPREADS; spread++) {
    spec.spread = (igh_spread)spread;
    igh_rows direct = igh_rows_new(spec);
    igt_scatter(&direct);
    for (int64_t i = 0; i < spec.count; i++) {
      igh_tensor_set(&replayed.ids, i, igh_tensor_get(&direct.ids, i));
    }
    for (int i = 0; i < 2; i++) igh_tensor_set(&replayed.rng, i, igh_tensor_get(&direct.rng, i));
    igh_rows_upload(&replayed);
    memory->graph_launch(graph, context.stream);
    igt_rows_finish(&replayed, IGH_SCATTER_ADD);
    igt_assert_same_bits(&direct.table, &replayed.table, &direct);
    cr_assert_eq(igh_rows_faults(&replayed), igh_rows_faults(&direct));
    igh_rows_free(&direct);
  }
  memory->graph_free(graph);
  memory->stream_free(context.stream);
  igh_rows_free(&replayed);
}

Test(scatter_order, a_graph_replays_with_new_ids_and_seed) {
  const igh_memory *memory = igh_memory_of(IG_CUDA);
  if (memory->capture_begin == NULL) cr_skip_test("this device has no graphs");
  check_replays(memory, 5000);
  check_replays(memory, 10000);
  check_replays(memory, 20000);
}
