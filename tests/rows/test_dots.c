/* ig_gather_dot. tests/rows/test_bags.c has it with bags too. */
#include <criterion/criterion.h>

#include "tests/rows/rows_case.h"

TestSuite(dots, .init = igt_need_device);

Test(dots, every_size_of_team_is_accurate_and_storage_changes_no_bit) {
  const int64_t widths[] = {1, 3, 4, 8, 9, 16, 24, 33, 64, 127, 128, 256, 264, 1000};
  igh_random random = {4};
  for (size_t i = 0; i < 2 * sizeof widths / sizeof widths[0]; i++) {
    igh_rows_spec spec = igt_rows_random_spec(&random, 500);
    spec.rows = 20, spec.width = widths[i / 2], spec.per_element = false;
    igh_rows packed = igh_rows_new(spec);
    igt_rows_vary_storage(&spec, &random);
    spec.table_layout.misalign = 1;
    igh_rows strided = igh_rows_new(spec);
    igt_check_rows(&packed, IGH_GATHER_DOT);
    igt_run_rows(&strided, IGH_GATHER_DOT);
    igt_assert_same_bits(&packed.dots, &strided.dots, &strided);
    igh_rows_free(&packed);
    igh_rows_free(&strided);
  }
}

/* The sum of values * gathered values is linear in each weight, and a dot is its factor. */
Test(dots, they_are_the_gradient_of_the_weights) {
  const igh_rows_spec spec = {.rows = 9,
                              .count = 40,
                              .width = 12,
                              .spread = IGH_SOME_BAD,
                              .weighted = true,
                              .has_padding_id = true,
                              .bagging = IGH_RAGGED_BAGS,
                              .bags = 6,
                              .bag_mean = true};
  igh_rows test = igh_rows_new(spec);
  igt_run_rows(&test, IGH_GATHER_DOT);
  igh_rows gathered = igh_rows_new(spec);
  for (int64_t entry = 0; entry < spec.count; entry++) {
    igt_fill(&gathered.weights, 0);
    igh_tensor_set(&gathered.weights, entry, 1);
    igt_gather(&gathered);
    double slope = 0;
    for (int64_t i = 0; i < test.values.count; i++) {
      slope += igh_tensor_get(&test.values, i) * igh_tensor_get(&gathered.values, i);
    }
    cr_expect_float_eq(igh_tensor_get(&test.dots, entry), slope, 1e-5, "entry %d", (int)entry);
  }
  igh_rows_free(&test);
  igh_rows_free(&gathered);
}
