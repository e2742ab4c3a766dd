/* Layouts that users have, through the public calls. */
#include <string.h>

#include "tests/api/fixture.h"

/* dq, dk and dv as slices of one row of [heads_q * dim | heads_k * dim | heads_k * dim_v]. */
static void pack_gradients(arguments *a, int64_t dv_shift) {
  enum { Q = HEADS_Q * DIM, K = HEADS_K * DIM, ROW = Q + K + HEADS_K * DIM_V };
  float *packed = allocated(ig_tensor3(NULL, IG_F32, BATCH, SEQ_K, ROW)).data;
  ig_tensor *slices[] = {&a->grads.dq, &a->grads.dk, &a->grads.dv};
  const int64_t starts[] = {0, Q, Q + K + dv_shift};
  for (int i = 0; i < 3; i++) {
    slices[i]->data = packed + starts[i];
    slices[i]->strides[0] = (int64_t)SEQ_K * ROW;
    slices[i]->strides[1] = ROW;
  }
}

Test(layouts, packed_gradients_may_touch_but_not_overlap) {
  ACCEPTED(plain_arguments, BACKWARD, pack_gradients(&a, 0));
  INVALID(plain_arguments, BACKWARD, pack_gradients(&a, -1), "overlaps grads.dk");
  INVALID(plain_arguments, BACKWARD, pack_gradients(&a, 1), "overlaps grads.dq");
}

Test(layouts, inputs_may_alias_each_other) {
  ACCEPTED(plain_arguments, FORWARD, a.attention.k.data = a.attention.v.data = a.attention.q.data);
}

/* The values run backwards from `last`, in the table's memory. */
static void reverse_values(arguments *a, int64_t last) {
  a->rows.values.data = (float *)a->rows.table.data + last;
  a->rows.values.strides[0] = -WIDTH;
  a->rows.values.strides[1] = -1;
}

Test(layouts, negative_strides_reach_below_the_pointer) {
  const int64_t end = (int64_t)(TABLE_ROWS + IDS) * WIDTH;
  ACCEPTED(plain_arguments, GATHER, reverse_values(&a, end - 1));
  INVALID(plain_arguments, GATHER, reverse_values(&a, end - 2), "overlaps rows.table");
}

Test(layouts, the_fault_word_may_lie_in_a_rows_padding) {
  arguments a = plain_arguments();
  a.rows.values.strides[0] = WIDTH + 1;
  a.context.faults = (uint32_t *)a.rows.values.data + WIDTH;
  expect_accepted(GATHER, &a);
  a.context.faults++;
  expect_refused(GATHER, &a, IG_INVALID_ARGUMENT, "context.faults");
}

Test(layouts, a_search_that_gives_up_refuses_the_call) {
  const int64_t side = 500;
  const ig_tensor shape = ig_tensor4(NULL, IG_F16, side, side, side, side);
  arguments a = plain_arguments();
  a.attention =
      (ig_attention){.size = sizeof a.attention, .q = shape, .k = shape, .v = shape, .o = shape};
  const int64_t irregular[] = {100000000000031, 110000314159269, 120002718281831, 130014142135627};
  memcpy(a.attention.o.strides, irregular, sizeof irregular);
  size_t bytes = 0;
  cr_expect_eq(query(FORWARD, &a, &bytes), IG_UNSUPPORTED, "%s", ig_last_error());
  cr_expect_not_null(strstr(ig_last_error(), "too irregular"), "%s", ig_last_error());
}
