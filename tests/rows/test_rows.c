/* Promises that gather and scatter-add share. */
#include <criterion/criterion.h>
#include <string.h>

#include "tests/rows/rows_case.h"

TestSuite(rows, .init = igt_need_device);

static void check_path(igh_rows_spec spec, igh_rows_operation operation, const char *path) {
  igh_rows test = igh_rows_new(spec);
  igt_check_rows(&test, operation);
  const char *access = spec.width % 8 == 0 ? "vector" : "scalar";
  cr_assert(strstr(ig_last_kernels(), access) && strstr(ig_last_kernels(), path), "%s",
            ig_last_kernels());
  igh_rows_free(&test);
}

Test(rows, every_kernel_matches_the_reference) {
  for (int pair = 0; pair < IGH_FLOAT_TYPES * IGH_FLOAT_TYPES; pair++) {
    for (int64_t width = 39; width <= 40; width++) {
      igh_rows_spec spec = {.rows = 50,
                            .count = 1100,
                            .width = width,
                            .table_type = igh_float_types[pair / IGH_FLOAT_TYPES],
                            .values_type = igh_float_types[pair % IGH_FLOAT_TYPES],
                            .spread = IGH_ZIPF,
                            .weighted = true,
                            .max_sms = 1};
      check_path(spec, IGH_SCATTER_ADD, "one launch");
      check_path(spec, IGH_GATHER, "by row");
      spec.bagging = IGH_SKEWED_BAGS, spec.bags = 30;
      check_path(spec, IGH_GATHER, "by bag");
      check_path(spec, IGH_GATHER_DOT, "dots");
      spec.count = 8193, spec.width -= 32;
      check_path(spec, IGH_SCATTER_ADD, "short path");
    }
  }
  /* This one clears the table, and sorts in two passes of several blocks. */
  igh_rows many =
      igh_rows_new((igh_rows_spec){.rows = 1100, .count = 16385, .width = 1, .overwrite = true});
  igt_check_scatter(&many);
  cr_assert_null(strstr(ig_last_kernels(), "short path"));
  igh_rows_free(&many);
}

Test(rows, random_cases_are_accurate_and_storage_changes_no_bit) {
  igh_random random = {2};
  for (int i = 0; i < 150; i++) {
    igh_rows_spec spec = igt_rows_random_spec(&random, 4000);
    igh_rows packed = igh_rows_new(spec);
    igt_rows_vary_storage(&spec, &random);
    igh_rows strided = igh_rows_new(spec);

    igt_check_scatter(&packed);
    igt_scatter(&strided);
    igt_assert_same_bits(&packed.table, &strided.table, &strided);

    igt_fill(&packed.faults, 0);
    igt_check_gather(&packed);
    igt_gather(&strided);
    igt_assert_same_bits(&packed.values, &strided.values, &strided);
    igh_rows_free(&packed);
    igh_rows_free(&strided);
  }
}
