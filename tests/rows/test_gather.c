#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

#include "tests/rows/rows_case.h"

TestSuite(gather, .init = igt_need_device);

static void check(igh_rows_spec spec) {
  igh_rows test = igh_rows_new(spec);
  igt_check_gather(&test);
  igh_rows_free(&test);
}

Test(gather, a_bad_id_gives_zeros_whatever_its_weight) {
  const double ids[] = {1, -1, 4, 0x1p32 + 1, 1};
  igh_rows test =
      igh_rows_new((igh_rows_spec){.rows = 4, .count = 5, .width = 8, .weighted = true});
  igt_fill(&test.table, 3);
  for (int i = 0; i < 5; i++) {
    igh_tensor_set(&test.ids, i, ids[i]);
    igh_tensor_set(&test.weights, i, ids[i] == 1 ? 2 : NAN);
  }
  igt_gather(&test);
  for (int i = 0; i < 40; i++) {
    cr_assert_eq(igh_tensor_get(&test.values, i), ids[i / 8] == 1 ? 6 : 0, "element %d", i);
  }
  cr_assert_eq(igh_rows_faults(&test), IG_FAULT_BAD_ID);
  igh_rows_free(&test);
}

Test(gather, broadcast_inputs_match_the_reference) {
  check((igh_rows_spec){.rows = 9, .count = 70, .width = 8, .table_layout.broadcast = 1});
  check((igh_rows_spec){.rows = 9, .count = 70, .width = 8, .table_layout.broadcast = 2});
  check((igh_rows_spec){
      .rows = 9, .count = 70, .width = 8, .per_element = true, .ids_layout.broadcast = 2});
  cr_assert_not_null(strstr(ig_last_kernels(), "by row"));
}

Test(gather, a_row_may_be_wider_than_the_grid) {
  check((igh_rows_spec){.rows = 3, .count = 6, .width = 2501, .max_sms = 1});
}

Test(gather, empty_tensors_match_the_reference) {
  for (int empty = 1; empty < 16; empty++) {
    check((igh_rows_spec){.rows = empty & 1 ? 0 : 2,
                          .count = empty & 2 ? 0 : 70,
                          .width = empty & 4 ? 0 : 8,
                          .per_element = (empty & 8) != 0,
                          .spread = IGH_SOME_BAD});
  }
}
