/* Promises that gather and scatter-add share. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/rows/rows_case.h"

TestSuite(rows, .init = igt_need_device);

Test(rows, every_kernel_matches_the_reference) {
  for (int pair = 0; pair < IGT_FLOAT_TYPES * IGT_FLOAT_TYPES; pair++) {
    for (int64_t width = 39; width <= 40; width++) {
      const char *path = width == 40 ? "vector" : "scalar";
      igt_rows test =
          igt_rows_new((igt_rows_spec){.rows = 50,
                                       .count = 1100,
                                       .width = width,
                                       .table_type = igt_float_types[pair / IGT_FLOAT_TYPES],
                                       .values_type = igt_float_types[pair % IGT_FLOAT_TYPES],
                                       .spread = IGT_ZIPF,
                                       .weighted = true,
                                       .max_sms = 1});
      igt_check_scatter(&test);
      cr_assert_not_null(strstr(ig_last_kernels(), path), "%s", ig_last_kernels());
      igt_check_gather(&test);
      cr_assert_not_null(strstr(ig_last_kernels(), path), "%s", ig_last_kernels());
      igt_rows_free(&test);
    }
  }
}

Test(rows, random_cases_are_accurate_and_storage_changes_no_bit) {
  igh_random random = {2};
  for (int i = 0; i < 150; i++) {
    igt_rows_spec spec = igt_rows_random_spec(&random, 4000);
    igt_rows packed = igt_rows_new(spec);
    igt_rows_vary_storage(&spec, &random);
    igt_rows strided = igt_rows_new(spec);

    igt_check_scatter(&packed);
    igt_scatter(&strided);
    igt_assert_same_bits(&packed.table, &strided.table, strided.name);

    igt_fill(&packed.faults, 0);
    igt_check_gather(&packed);
    igt_gather(&strided);
    igt_assert_same_bits(&packed.values, &strided.values, strided.name);
    igt_rows_free(&packed);
    igt_rows_free(&strided);
  }
}
