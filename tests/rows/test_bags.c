/* Bags, in gather, scatter-add and the dots. */
#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/memory.h"
#include "tests/rows/rows_case.h"

TestSuite(bags, .init = igt_need_device);

static const ig_backend backends[] = {IG_CUDA, IG_CPU};

static void set_all(igh_tensor *tensor, const double *values) {
  for (int64_t i = 0; i < tensor->count; i++) igh_tensor_set(tensor, i, values[i]);
}

static void expect_all(const igh_tensor *tensor, const double *values) {
  for (int64_t i = 0; i < tensor->count; i++) {
    const double got = igh_tensor_get(tensor, i);
    cr_expect_eq(got, values[i], "element %d is %g: %s", (int)i, got, ig_last_kernels());
  }
}

static void check_every_call(igh_rows_spec spec) {
  for (igh_rows_operation operation = 0; operation < IGH_ROWS_OPERATIONS; operation++) {
    igh_rows test = igh_rows_new(spec);
    igt_check_rows(&test, operation);
    igh_rows_free(&test);
  }
}

/* Entries 0 and 7 are in no bag, bag 1 is empty, and bag 3 is padding, whose row holds NaN. */
static igh_rows small_case(ig_backend backend, bool bag_mean) {
  igh_rows test = igh_rows_new((igh_rows_spec){.backend = backend,
                                               .rows = 4,
                                               .count = 8,
                                               .width = 1,
                                               .weighted = true,
                                               .overwrite = true,
                                               .has_padding_id = true,
                                               .padding_id = 3,
                                               .bagging = IGH_EVEN_BAGS,
                                               .bags = 4,
                                               .bag_mean = bag_mean});
  set_all(&test.table, (double[]){1, 10, 100, NAN});
  set_all(&test.ids, (double[]){99, 0, 3, 1, 2, 1, 3, -5});
  set_all(&test.weights, (double[]){NAN, 2, NAN, 4, 6, 8, NAN, NAN});
  set_all(&test.offsets, (double[]){1, 4, 4, 6, 7});
  set_all(&test.values, (double[]){2, NAN, 16, NAN});
  return test;
}

Test(bags, a_small_case_has_the_values_worked_out_for_it) {
  for (int kind = 0; kind < 4; kind++) {
    const double share = kind / 2 ? 0.5 : 1;
    const double wanted[IGH_ROWS_OPERATIONS][8] = {
        [IGH_SCATTER_ADD] = {4 * share, 136 * share, 96 * share, 0},
        [IGH_GATHER] = {42 * share, 0, 680 * share, 0},
        [IGH_GATHER_DOT] = {0, 2 * share, 0, 20 * share, 1600 * share, 160 * share, 0, 0}};
    for (igh_rows_operation operation = 0; operation < IGH_ROWS_OPERATIONS; operation++) {
      igh_rows test = small_case(backends[kind % 2], kind / 2);
      igt_run_rows(&test, operation);
      expect_all(igh_rows_output(&test, operation), wanted[operation]);
      cr_expect_eq(igh_rows_faults(&test), 0);
      igh_rows_free(&test);
    }
  }
}

Test(bags, a_bad_id_adds_nothing_and_counts_in_the_mean) {
  for (int i = 0; i < 2; i++) {
    igh_rows test = small_case(backends[i], true);
    igh_tensor_set(&test.ids, 4, 4);
    igt_gather(&test);
    expect_all(&test.values, (double[]){21, 0, 40, 0});
    cr_expect_eq(igh_rows_faults(&test), IG_FAULT_BAD_ID);
    igh_rows_free(&test);
  }
}

Test(bags, a_bad_offset_empties_its_bag_and_the_later_ones) {
  const double bad[] = {3, -1, 9, 0x1p32 + 6, -0x1p63};
  for (int kind = 0; kind < 10; kind++) {
    igh_rows test = small_case(backends[kind % 2], false);
    igh_tensor_set(&test.offsets, 3, bad[kind / 2]);
    igh_tensor_set(&test.ids, 6, 0);
    igt_gather(&test);
    expect_all(&test.values, (double[]){42, 0, 0, 0});
    cr_expect_eq(igh_rows_faults(&test), IG_FAULT_BAD_LENGTH);
    igh_rows_free(&test);
  }
}

/* Beyond 16,384 bags a kernel ahead checks them. The dots keep its verdicts in their own memory. */
Test(bags, bad_offsets_are_found_at_every_size) {
  const int64_t sizes[][2] = {{0, 5},     {300, 40},  {9000, 700},
                              {0, 17000}, {2, 17000}, {9000, 17000}};
  for (int kind = 0; kind < 6 * IGH_ROWS_OPERATIONS; kind++) {
    const int64_t bags = sizes[kind % 6][1];
    igh_rows test = igh_rows_new((igh_rows_spec){.rows = 9,
                                                 .count = sizes[kind % 6][0],
                                                 .width = 2,
                                                 .bagging = IGH_EVEN_BAGS,
                                                 .bags = bags,
                                                 .dots_layout.flip = 1});
    igh_tensor_set(&test.offsets, bags * 3 / 5, -1);
    igh_tensor_set(&test.offsets, bags - 1, 0);
    igt_check_rows(&test, (igh_rows_operation)(kind / 6));
    cr_expect_eq(igh_rows_faults(&test), IG_FAULT_BAD_LENGTH);
    igh_rows_free(&test);
  }
}

Test(bags, random_cases_are_accurate_and_storage_changes_no_bit) {
  igh_random random = {3};
  for (int i = 0; i < 150; i++) {
    const igh_rows_operation operation = (igh_rows_operation)(i % IGH_ROWS_OPERATIONS);
    igh_rows_spec spec = igt_rows_random_bags(&random, i % 10 == 0 ? 20000 : 2000);
    igh_rows packed = igh_rows_new(spec);
    igt_rows_vary_storage(&spec, &random);
    igh_rows strided = igh_rows_new(spec);
    igt_check_rows(&packed, operation);
    igt_run_rows(&strided, operation);
    igt_assert_same_bits(igh_rows_output(&packed, operation), igh_rows_output(&strided, operation),
                         &strided);
    igh_rows_free(&packed);
    igh_rows_free(&strided);
  }
}

Test(bags, a_mean_leaves_out_padding_in_bags_that_span_blocks) {
  for (igh_bagging bagging = IGH_EVEN_BAGS; bagging < IGH_BAGGINGS; bagging++) {
    check_every_call((igh_rows_spec){.rows = 3,
                                     .count = bagging % 2 ? 7000 : 30000,
                                     .width = 4,
                                     .has_padding_id = true,
                                     .bagging = bagging,
                                     .bags = 50,
                                     .bag_mean = true,
                                     .max_sms = 2});
  }
}

static void expect_documented_sums(const int64_t *lengths, int64_t bags) {
  enum { WIDTH = 4 };
  igh_rows_spec spec = {
      .rows = 99, .width = WIDTH, .weighted = true, .bagging = IGH_EVEN_BAGS, .bags = bags};
  for (int64_t bag = 0; bag < bags; bag++) spec.count += lengths[bag];
  igh_rows test = igh_rows_new(spec);
  for (int64_t bag = 0, end = 0; bag < bags; bag++) {
    end += lengths[bag];
    igh_tensor_set(&test.offsets, bag + 1, (double)end);
  }
  igt_gather(&test);
  igt_term *terms = igh_calloc(spec.count, sizeof *terms);
  for (int64_t at = 0; at < test.values.count; at++) {
    const int64_t first = (int64_t)igh_tensor_get(&test.offsets, at / WIDTH);
    for (int64_t i = 0; i < lengths[at / WIDTH]; i++) {
      const int64_t id = (int64_t)igh_tensor_get(&test.ids, first + i);
      terms[i] = (igt_term){(float)igh_tensor_get(&test.weights, first + i),
                            (float)igh_tensor_get(&test.table, id * WIDTH + at % WIDTH)};
    }
    cr_assert_eq(igh_tensor_get(&test.values, at), igt_documented_sum(terms, lengths[at / WIDTH]),
                 "element %d: %s", (int)at, ig_last_kernels());
  }
  free(terms);
  igh_rows_free(&test);
}

Test(bags, each_bag_is_summed_by_the_documented_tree) {
  const int64_t lengths[] = {1, 63, 64, 65, 0, 128, 129, 7001, 16384, 16385, 2, 32833, 65};
  expect_documented_sums(lengths, sizeof lengths / sizeof lengths[0]);
  expect_documented_sums(lengths, 8);
  cr_expect_not_null(strstr(ig_last_kernels(), "one launch"));
}

Test(bags, a_scatter_add_has_the_bits_of_one_with_each_row_repeated) {
  enum { WIDTH = 8, EACH = 5 };
  for (int64_t bags = 300; bags < 5000; bags += 2000) {
    igh_rows_spec spec = {
        .rows = 700, .count = EACH * bags, .width = WIDTH, .spread = IGH_ZIPF, .weighted = true};
    igh_rows repeated = igh_rows_new(spec);
    spec.bagging = IGH_EVEN_BAGS, spec.bags = bags;
    igh_rows bagged = igh_rows_new(spec);
    for (int64_t i = 0; i < repeated.values.count; i++) {
      const int64_t bag = i / WIDTH / EACH;
      igh_tensor_set(&repeated.values, i, igh_tensor_get(&bagged.values, bag * WIDTH + i % WIDTH));
    }
    igt_scatter(&repeated);
    igt_scatter(&bagged);
    igt_assert_same_bits(&repeated.table, &bagged.table, &bagged);
    igh_rows_free(&repeated);
    igh_rows_free(&bagged);
  }
}

Test(bags, lone_entries_of_wide_bags_keep_their_bits) {
  for (igh_spread spread = 0; spread < IGH_SPREADS; spread++) {
    igh_rows_spec spec = {.count = 8300 + spread % 2 * 8300 / 2,
                          .width = 256,
                          .spread = spread,
                          .weighted = true,
                          .has_padding_id = true,
                          .overwrite = spread % 2 == 0,
                          .bagging = IGH_RAGGED_BAGS,
                          .bags = 100,
                          .max_sms = 1};
    spec.rows = spec.count / 2;
    igh_rows apart = igh_rows_new(spec);
    spec.max_sms = 0;
    igh_rows together = igh_rows_copy(&apart, spec);
    igt_check_scatter(&apart);
    cr_expect_not_null(strstr(ig_last_kernels(), "lone entries"), "%s", ig_last_kernels());
    igt_scatter(&together);
    cr_expect_null(strstr(ig_last_kernels(), "lone entries"), "%s", ig_last_kernels());
    igt_assert_same_bits(&together.table, &apart.table, &apart);
    igh_rows_free(&apart);
    igh_rows_free(&together);
  }
}

Test(bags, wide_rows_and_empty_tensors_match_the_reference) {
  check_every_call((igh_rows_spec){
      .rows = 3, .count = 70, .width = 4101, .bagging = IGH_ONE_BAG, .bags = 3, .max_sms = 1});
  for (int empty = 1; empty < 16; empty++) {
    check_every_call((igh_rows_spec){.rows = empty & 1 ? 0 : 2,
                                     .count = empty & 2 ? 0 : 70,
                                     .width = empty & 4 ? 0 : 8,
                                     .spread = IGH_SOME_BAD,
                                     .overwrite = true,
                                     .bagging = IGH_RAGGED_BAGS,
                                     .bags = empty & 8 ? 0 : 5});
  }
}

Test(bags, only_bags_need_a_workspace_and_it_is_a_small_share_of_their_rows) {
  const int64_t width = 4096;
  const ig_context context = {.size = sizeof context};
  for (int64_t count = 8; count < INT32_MAX; count *= 8) {
    ig_rows args = {.size = sizeof args,
                    .table = ig_tensor2(NULL, IG_BF16, 1000, width),
                    .ids = ig_tensor1(NULL, IG_I64, count),
                    .values = ig_tensor2(NULL, IG_BF16, count, width)};
    size_t bytes = 1;
    cr_assert_eq(ig_gather_workspace(&context, &args, &bytes), IG_OK);
    cr_expect_eq(bytes, 0);
    args.offsets = ig_tensor1(NULL, IG_I64, count / 8 + 1);
    args.values.shape[0] = count / 8;
    cr_assert_eq(ig_gather_workspace(&context, &args, &bytes), IG_OK);
    cr_expect_leq(bytes, count <= 64 ? 0 : (size_t)(count * width / 7 + 40000));
  }
}

static void check_replays(const igh_memory *memory, igh_rows_operation operation, int64_t count) {
  igh_rows_spec spec = {.rows = 1000,
                        .count = count,
                        .width = 16,
                        .overwrite = true,
                        .bagging = IGH_EVEN_BAGS,
                        .bags = count / 2};
  igh_rows replayed = igh_rows_new(spec);
  ig_context context = igh_rows_context(&replayed, operation);
  context.stream = memory->stream_new();
  memory->capture_begin(context.stream);
  cr_assert_eq(igh_rows_call(&replayed, operation, &context), IG_OK, "%s", ig_last_error());
  void *graph = memory->capture_end(context.stream);
  for (; spec.bagging < IGH_BAGGINGS; spec.bagging++) {
    igh_rows direct = igh_rows_new(spec);
    igt_run_rows(&direct, operation);
    memcpy(replayed.offsets.host, direct.offsets.host, igh_tensor_bytes(&direct.offsets));
    igh_rows_upload(&replayed);
    memory->graph_launch(graph, context.stream);
    igt_rows_finish(&replayed, operation);
    igt_assert_same_bits(igh_rows_output(&direct, operation), igh_rows_output(&replayed, operation),
                         &direct);
    igh_rows_free(&direct);
  }
  memory->graph_free(graph);
  memory->stream_free(context.stream);
  igh_rows_free(&replayed);
}

Test(bags, a_graph_replays_with_new_offsets) {
  const igh_memory *memory = igh_memory_of(IG_CUDA);
  if (memory->capture_begin == NULL) cr_skip_test("this device has no graphs");
  for (igh_rows_operation operation = 0; operation < IGH_ROWS_OPERATIONS; operation++) {
    check_replays(memory, operation, 5000);
    check_replays(memory, operation, 40000);
  }
}
