/* Packed and padded sequences, rows outside them, bad lengths and empty tensors. */
#include "tests/reference/trial.h"

SUITE(lengths);

/* Q = 0, V[row] = row + 1 and dO = 1: O is the mean of the visible rows' numbers. */
static trial numbered(int64_t batch, int64_t seq_q, int64_t seq_k) {
  trial t = new_trial((sizes){batch, seq_q, seq_k, 1, 1, 1, 1});
  t.args.q = filled(t.args.q, 0);
  t.grads.d_o = filled(t.grads.d_o, 1);
  for (int64_t row = 0; row < batch * seq_k; row++) set(t.args.v, row, (double)(row + 1));
  return t;
}

Test(lengths, each_packed_sequence_has_its_own_diagonal) {
  trial t = numbered(1, 8, 8);
  t.args.mask = IG_MASK_CAUSAL;
  t.args.cu_seqlens_q = INTEGERS(IG_I64, 1, 1, 3, 6, 7, 7);
  t.args.cu_seqlens_k = INTEGERS(IG_I64, 0, 1, 5, 7, 7, 7);
  cr_expect_eq(both_passes(&t), 0);
  const double none = -INFINITY;
  expect_values(t.args.o, DOUBLES(0, 3, 3.5, 0, 6, 6.5, 0, 0));
  expect_values(t.args.lse, DOUBLES(none, log(3), log(4), none, 0, log(2), none, none));
  expect_values(t.args.max_logit, DOUBLES(none, 0, 0, none, 0, 0, none, none));
  expect_values(t.grads.dv, DOUBLES(0, 7 / 12., 7 / 12., 7 / 12., 0.25, 1.5, 0.5, 0));
}

Test(lengths, the_diagonal_follows_the_used_lengths) {
  trial t = numbered(2, 3, 4);
  t.args.mask = IG_MASK_CAUSAL;
  t.args.seqlens_q = INTEGERS(IG_I32, 2, 1);
  t.args.seqlens_k = INTEGERS(IG_I32, 2, 3);
  cr_expect_eq(both_passes(&t), 0);
  expect_values(t.args.o, DOUBLES(1, 1.5, 0, 6, 0, 0));
}

Test(lengths, a_packed_bias_counts_from_each_sequence_start) {
  trial t = numbered(1, 3, 3);
  t.args.cu_seqlens_q = t.args.cu_seqlens_k = INTEGERS(IG_I32, 0, 1, 3);
  t.args.max_seqlen_q = t.args.max_seqlen_k = 2;
  t.args.bias =
      listed(ig_tensor4(NULL, IG_F64, 2, 1, 2, 2), DOUBLES(5, NAN, NAN, NAN, 0, log(3), log(3), 0));
  t.grads.d_bias = blank(t.args.bias);
  both_passes(&t);
  expect_values(t.args.o, DOUBLES(1, 2.75, 2.25));
  expect_values(t.grads.d_bias, DOUBLES(0, 0, 0, 0, -0.1875, 0.1875, -0.1875, 0.1875));
}

Test(lengths, positions_and_the_bias_count_from_after_the_left_padding) {
  trial t = numbered(2, 3, 4);
  t.args.mask = IG_MASK_CAUSAL;
  t.args.align = IG_ALIGN_TOP_LEFT;
  t.args.left_pad_q = INTEGERS(IG_I32, 1, 3);
  t.args.left_pad_k = INTEGERS(IG_I64, 2, 0);
  t.args.bias = listed(ig_tensor4(NULL, IG_F64, 1, 1, 1, 4), DOUBLES(0, log(3), NAN, NAN));
  set(t.args.q, 0, NAN);
  set(t.args.v, 1, NAN);
  cr_expect_eq(both_passes(&t), 0);
  expect_values(t.args.o, DOUBLES(0, 3, 3.75, 0, 0, 0));
  expect_values(t.grads.dv, DOUBLES(0, 0, 1.25, 0.75, 0, 0, 0, 0));
}

Test(lengths, left_padding_lies_inside_a_packed_span) {
  trial t = numbered(1, 7, 7);
  t.args.mask = IG_MASK_CAUSAL;
  t.args.cu_seqlens_q = t.args.cu_seqlens_k = INTEGERS(IG_I32, 0, 3, 7);
  t.args.left_pad_q = t.args.left_pad_k = INTEGERS(IG_I32, 1, 2);
  t.args.seqlens_q = INTEGERS(IG_I32, 2, 1);
  t.args.max_seqlen_q = t.args.max_seqlen_k = 2;
  cr_expect_eq(both_passes(&t), 0);
  expect_values(t.args.o, DOUBLES(0, 2, 2.5, 0, 0, 6.5, 0));
}

static trial two_of_three_rows(void) {
  trial t = new_trial((sizes){1, 3, 3, 1, 1, 1, 1});
  t.args.seqlens_q = t.args.seqlens_k = INTEGERS(IG_I32, 2);
  t.args.sink = noise(ig_tensor1(NULL, IG_F64, 1));
  t.args.bias = noise(ig_tensor4(NULL, IG_F64, 1, 1, 1, 3));
  t.grads.d_lse = noise(t.args.lse);
  t.grads.d_sink = blank(t.args.sink);
  t.grads.d_bias = blank(t.args.bias);
  return t;
}

Test(lengths, unused_rows_may_hold_anything) {
  const trial clean = two_of_three_rows();
  both_passes(&clean);
  cr_expect_eq(get(clean.args.lse, 2), -INFINITY);
  const trial dirty = renewed(clean);
  const ig_tensor inputs[] = {dirty.args.q,    dirty.args.k,    dirty.args.v,
                              dirty.args.bias, dirty.grads.d_o, dirty.grads.d_lse};
  for (int i = 0; i < COUNT(inputs); i++) set(inputs[i], 2, i % 2 ? NAN : INFINITY);
  both_passes(&dirty);
  cr_expect(same_outputs(clean, dirty));
}

Test(lengths, accumulate_leaves_unused_rows_alone) {
  trial t = two_of_three_rows();
  t.grads.accumulate = true;
  const ig_tensor gradients[] = {t.grads.dq, t.grads.dk, t.grads.dv, t.grads.d_bias};
  for (int i = 0; i < COUNT(gradients); i++) set(gradients[i], 2, -0.0);
  both_passes(&t);
  for (int i = 0; i < COUNT(gradients); i++) {
    cr_expect(get(gradients[i], 2) == 0 && signbit(get(gradients[i], 2)), "gradient %d", i);
  }
}

Test(lengths, a_nan_stays_in_its_sequence) {
  trial t = numbered(1, 3, 3);
  t.args.cu_seqlens_q = t.args.cu_seqlens_k = INTEGERS(IG_I32, 0, 1, 2, 3);
  set(t.args.k, 1, NAN);
  set(t.args.v, 1, NAN);
  both_passes(&t);
  for (int64_t row = 0; row < 3; row += 2) {
    cr_expect_eq(get(t.args.o, row), (double)(row + 1));
    cr_expect_eq(get(t.grads.dq, row), 0);
    cr_expect_eq(get(t.grads.dv, row), 1);
  }
}

/* Three sequences of two rows, of which the second is bad. */
static void expect_only_the_first_sequence(const trial *t) {
  cr_expect_eq(both_passes(t), IG_FAULT_BAD_LENGTH);
  expect_values(t->args.o, DOUBLES(1.5, 1.5, 0, 0, 0, 0));
  expect_values(t->args.lse, DOUBLES(log(2), log(2), -INFINITY, -INFINITY, -INFINITY, -INFINITY));
  expect_values(t->grads.dv, DOUBLES(1, 1, 0, 0, 0, 0));
}

Test(lengths, a_bad_offset_empties_its_sequence_and_the_later_ones) {
  const int64_t bad[] = {-1, 1, 5, 7, (INT64_C(1) << 32) + 4, INT64_MAX, INT64_MIN};
  for (int i = 0; i < 2 * COUNT(bad); i++) {
    trial t = numbered(1, 6, 6);
    t.args.max_seqlen_q = t.args.max_seqlen_k = 2;
    t.args.cu_seqlens_q = t.args.cu_seqlens_k = INTEGERS(IG_I64, 0, 2, 4, 6);
    *(i % 2 ? &t.args.cu_seqlens_q : &t.args.cu_seqlens_k) = INTEGERS(IG_I64, 0, 2, bad[i / 2], 6);
    expect_only_the_first_sequence(&t);
  }
}

Test(lengths, a_bad_used_length_empties_its_sequence_and_the_later_ones) {
  const int64_t bad[] = {-1, 3, (INT64_C(1) << 32) + 1, INT64_MAX, INT64_MIN};
  for (int i = 0; i < 2 * COUNT(bad); i++) {
    trial packed = numbered(1, 6, 6);
    packed.args.cu_seqlens_q = packed.args.cu_seqlens_k = INTEGERS(IG_I64, 0, 2, 4, 6);
    trial padded = numbered(3, 2, 2);
    trial *trials[] = {&packed, &padded};
    for (int form = 0; form < COUNT(trials); form++) {
      trial *t = trials[form];
      *(i % 2 ? &t->args.seqlens_q : &t->args.seqlens_k) = INTEGERS(IG_I64, 2, bad[i / 2], 2);
      expect_only_the_first_sequence(t);
    }
  }
}

Test(lengths, a_bad_left_pad_empties_its_sequence_and_the_later_ones) {
  /* A pad of 1 is bad only beside a used length of 2. */
  const int64_t bad[] = {1, -1, 3, INT64_C(1) << 32, INT64_MAX, INT64_MIN};
  for (int i = 0; i < 2 * COUNT(bad); i++) {
    trial t = numbered(3, 2, 2);
    if (bad[i / 2] == 1) t.args.seqlens_q = t.args.seqlens_k = INTEGERS(IG_I32, 2, 2, 2);
    *(i % 2 ? &t.args.left_pad_q : &t.args.left_pad_k) = INTEGERS(IG_I64, 0, bad[i / 2], 0);
    expect_only_the_first_sequence(&t);
  }
}

Test(lengths, max_seqlen_bounds_the_used_length_and_not_the_room) {
  trial t = numbered(1, 4, 4);
  t.args.cu_seqlens_q = t.args.cu_seqlens_k = INTEGERS(IG_I32, 0, 3, 4);
  t.args.seqlens_q = t.args.seqlens_k = INTEGERS(IG_I32, 2, 1);
  t.args.max_seqlen_q = t.args.max_seqlen_k = 2;
  cr_expect_eq(both_passes(&t), 0);
  expect_values(t.args.o, DOUBLES(1.5, 1.5, 0, 4));
}

Test(lengths, empty_tensors_leave_zeros_in_the_others) {
  const sizes cases[] = {
      {0, 3, 3, 2, 1, 4, 4}, {2, 0, 3, 2, 1, 4, 4}, {2, 3, 0, 2, 1, 4, 4}, {2, 0, 0, 2, 1, 4, 4}};
  for (int i = 0; i < COUNT(cases); i++) {
    trial t = new_trial(cases[i]);
    t.args.sink = filled(ig_tensor1(NULL, IG_F64, 2), 0);
    t.grads.d_sink = blank(t.args.sink);
    cr_expect_eq(both_passes(&t), 0);
    expect_near(t.args.max_logit, filled(t.args.lse, -INFINITY));
    t.args.max_logit = (ig_tensor){0};
    for (int o = 0; o < OUTPUTS; o++) expect_near(*output_of(&t, o), filled(*output_of(&t, o), 0));
  }
}
