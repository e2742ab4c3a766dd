/* The rules between the fields of ig_rows, and their limits. */
#include <string.h>

#include "tests/api/fixture.h"

Test(rows, flags_must_be_booleans) {
  INVALID(plain_arguments, GATHER, memset(&a.rows.has_padding_id, 2, 1), "has_padding_id is 2");
  INVALID(plain_arguments, SCATTER_ADD, memset(&a.rows.mean, 255, 1), "rows.mean is 255");
  INVALID(plain_arguments, SCATTER_ADD, memset(&a.rows.overwrite, 7, 1), "rows.overwrite is 7");
}

Test(rows, stochastic_rounding_needs_a_bf16_table) {
  ACCEPTED(plain_arguments, SCATTER_ADD,
           (a.rows.stochastic_rounding = true, a.rows.table.dtype = IG_BF16));
  INVALID(plain_arguments, SCATTER_ADD, a.rows.stochastic_rounding = true,
          "rows.table.dtype is f32; stochastic_rounding needs bf16");
  INVALID(plain_arguments, SCATTER_ADD, memset(&a.rows.stochastic_rounding, 3, 1), "rounding is 3");
  INVALID(plain_arguments, SCATTER_ADD, a.rows.rng = allocated(ig_tensor1(NULL, IG_I64, 1)),
          "rows.rng.shape[0]");
}

Test(rows, a_struct_that_ends_at_the_padding_id_has_no_stochastic_rounding) {
  ACCEPTED(plain_arguments, SCATTER_ADD,
           (a.rows.stochastic_rounding = true, a.rows.size = offsetof(ig_rows, padding_id) + 8));
}

Test(rows, one_struct_serves_both_directions) {
  ACCEPTED(full_arguments, GATHER, a.rows.mean = a.rows.overwrite = true);
  ACCEPTED(full_arguments, SCATTER_ADD, a.rows.values.dtype = IG_BF16);
}

Test(rows, ids_are_per_row_or_per_element) {
  ACCEPTED(plain_arguments, GATHER, a.rows.ids = allocated(ig_tensor2(NULL, IG_I32, IDS, WIDTH)));
  INVALID(plain_arguments, GATHER, a.rows.ids = allocated(ig_tensor2(NULL, IG_I32, IDS, 1)),
          "rows.ids.shape[1] (width) is 1; expected 4");
  INVALID(plain_arguments, GATHER, a.rows.ids.ndim = 0, "rows.ids.ndim is 0");
}

Test(rows, bags_have_a_row_of_values_each_and_an_id_for_each_entry) {
  for (entry which = GATHER; which <= GATHER_DOT; which++) {
    ACCEPTED(full_arguments, which, (a.rows.offsets.shape[0] = 2, a.rows.values.shape[0] = 1));
    ACCEPTED(full_arguments, which, (a.rows.offsets.shape[0] = 1, a.rows.values.shape[0] = 0));
    INVALID(full_arguments, which, a.rows.offsets.shape[0] = 2,
            "rows.values.shape[0] (bags) is 3; expected 1");
    INVALID(full_arguments, which, a.rows.offsets.shape[0] = 0, "(bags + 1) is 0");
    UNSUPPORTED(full_arguments, which, a.rows.offsets.shape[0] = 1LL << 31, "is 2147483648");
    INVALID(full_arguments, which, a.rows.ids = allocated(ig_tensor2(NULL, IG_I32, IDS, WIDTH)),
            "rows.ids.ndim is 2; rows.offsets needs 1");
    INVALID(plain_arguments, which, a.rows.bag_mean = true, "it needs rows.offsets");
    INVALID(full_arguments, which, memset(&a.rows.bag_mean, 2, 1), "rows.bag_mean is 2");
  }
}

Test(rows, there_is_a_dot_for_each_id) {
  INVALID(plain_arguments, GATHER_DOT, a.dots.shape[0] = 2, "dots.shape[0] (n) is 2; expected 3");
  INVALID(plain_arguments, GATHER_DOT, a.rows.ids = allocated(ig_tensor2(NULL, IG_I32, IDS, WIDTH)),
          "ig_gather_dot needs 1");
  const arguments a = plain_arguments();
  cr_expect_eq(ig_gather_dot(&a.context, &a.rows, NULL), IG_INVALID_ARGUMENT);
  cr_expect_not_null(strstr(ig_last_error(), "dots is NULL"));
}

Test(rows, a_gather_without_bags_and_the_dots_ignore_the_workspace) {
  ACCEPTED(plain_arguments, GATHER, a.context.workspace = a.rows.values.data);
  ACCEPTED(full_arguments, GATHER_DOT, a.context.workspace = a.dots.data);
}

Test(rows, there_are_under_2_to_the_31_ids) {
  UNSUPPORTED(plain_arguments, SCATTER_ADD, a.rows.ids.shape[0] = 1LL << 31, "is 2147483648");
  UNSUPPORTED(plain_arguments, SCATTER_ADD,
              a.rows.ids = ig_tensor2(a.rows.ids.data, IG_I32, 1 << 29, WIDTH), "is 2147483648");
}

Test(rows, ids_expanded_along_the_width_count_once_for_each_row) {
  arguments a = plain_arguments();
  a.rows.ids = ig_tensor2(NULL, IG_I32, INT32_MAX, WIDTH);
  a.rows.values = ig_tensor2(NULL, IG_F32, INT32_MAX, WIDTH);
  size_t bytes = 0;
  cr_expect_eq(query(SCATTER_ADD, &a, &bytes), IG_UNSUPPORTED);
  a.rows.ids.strides[1] = 0;
  cr_expect_eq(query(SCATTER_ADD, &a, &bytes), IG_OK, "%s", ig_last_error());
  a.rows.ids.shape[0] = a.rows.values.shape[0] = 1LL << 31;
  cr_expect_eq(query(SCATTER_ADD, &a, &bytes), IG_UNSUPPORTED);
}

Test(rows, a_broadcast_table_has_a_countable_size) {
  UNSUPPORTED(plain_arguments, GATHER,
              (a.rows.table.shape[0] = INT64_MAX, a.rows.table.strides[0] = 0), "2^62 elements");
}

Test(rows, no_ids_need_no_data) {
  for (entry which = GATHER; which <= SCATTER_ADD; which++) {
    ACCEPTED(plain_arguments, which,
             (a.rows.ids = ig_tensor1(NULL, IG_I32, 0),
              a.rows.values = ig_tensor2(NULL, IG_F32, 0, WIDTH)));
  }
}
