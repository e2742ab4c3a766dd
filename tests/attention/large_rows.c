/* Rows whose LSE is too large for one f32: finite masks and huge logits. */
#include <float.h>
#include <math.h>

#include "support/element.h"
#include "tests/attention/values.h"

static double get(const igh_attention *run, igh_operand operand, int64_t index) {
  return igh_tensor_get(&run->tensors[operand], index);
}

/* For one head whose dO is 1, and whose rows all see a key. */
static void expect_each_column_of_dv_to_count_the_rows(const igh_attention *run) {
  const igh_attention_case *c = &run->c;
  igh_text report = {0};
  for (int64_t x = 0; x < c->dim && !report.length; x++) {
    double sum = 0;
    for (int64_t j = 0; j < c->seq_k; j++) sum += get(run, IGH_DV, j * c->dim + x);
    if (fabs(sum / (double)c->seq_q - 1) <= fmax(igh_epsilon(c->dtype), 0x1p-16)) continue;
    igh_say(&report, "column %d of dv sums to %g\n", (int)x, sum);
  }
  igt_expect(!report.length, run, "wrong sum", &report);
}

static void expect_finite_outputs(const igh_attention *run) {
  igh_text report = {0};
  for (igh_operand operand = IGH_FIRST_OUTPUT; operand < IGH_OPERANDS; operand++) {
    int64_t at = 0;
    while (at < run->tensors[operand].count && isfinite(get(run, operand, at))) at++;
    if (at == run->tensors[operand].count) continue;
    igh_say(&report, "%s[%d] is %g\n", igh_operand_name(operand), (int)at, get(run, operand, at));
  }
  igt_expect(!report.length, run, "not finite", &report);
}

static igh_attention *new_with_ones(igh_attention_case c) {
  c.has_ones = true;
  c.operands[IGH_D_O].mean = 1;
  return igh_attention_new(igt_backend(), &c);
}

static void finish_and_check(igh_attention *run) {
  igt_finish(run);
  expect_finite_outputs(run);
  expect_each_column_of_dv_to_count_the_rows(run);
  igt_expect_accurate(run);
}

enum { MASKED_ROWS = 4 };

/* The first rows' bias is `value` throughout, and the others' is 0. */
static igh_attention *new_with_masked_rows(igh_attention_case c, double value) {
  c.operands[IGH_BIAS].present = c.operands[IGH_D_BIAS].present = true;
  igh_attention *run = new_with_ones(c);
  igh_tensor *bias = &run->tensors[IGH_BIAS];
  value = fmax(value, -igh_largest(bias->view.dtype));
  for (int64_t i = 0; i < bias->count; i++) {
    igh_tensor_set(bias, i, i / c.seq_k < MASKED_ROWS ? value : 0);
  }
  igh_tensor_upload(bias);
  return run;
}

static void expect_same_rows(const igh_attention *got, const igh_attention *want, int64_t first) {
  const igh_operand operands[] = {IGH_O, IGH_LSE, IGH_DQ};
  for (size_t i = 0; i < IGT_COUNT(operands); i++) {
    const int64_t count = got->tensors[operands[i]].count;
    for (int64_t at = first * (count / got->c.seq_q); at < count; at++) {
      igt_expect_values(got, operands[i], at, 1, get(want, operands[i], at), 0);
    }
  }
}

IGT_TEST(rows_under_a_finite_mask_have_weights_that_sum_to_one) {
  static const double values[] = {-FLT_MAX, -1e9, -1e4};
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_BF16));
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c = igt_case(variant, 160, 160);
    igh_attention *plain = new_with_masked_rows(c, 0);
    igt_finish(plain);
    for (size_t i = 0; i <= IGT_COUNT(values); i++) {
      c.operands[IGH_BIAS].wide = i > 0;
      igh_attention *run = new_with_masked_rows(c, values[i > 0 ? i - 1 : 0]);
      finish_and_check(run);
      expect_same_rows(run, plain, MASKED_ROWS);
      igh_attention_free(run);
    }
    igh_attention_free(plain);
  }
}

/* As transformers spells it: the causal mask and the padding are both the dtype's least value. */
static void check_left_padding(igh_attention_case c, int64_t padding) {
  c.operands[IGH_BIAS] = (igh_operand_case){.present = true, .unit_axes = 2};
  c.has_ones = true;
  igh_attention *run = igh_attention_new(igt_backend(), &c);
  igh_tensor *bias = &run->tensors[IGH_BIAS];
  for (int64_t i = 0; i < bias->count; i++) {
    int64_t at[4];
    igh_tensor_position(&bias->view, i, at);
    const bool seen = at[3] <= at[2] && at[3] >= at[0] * padding;
    igh_tensor_set(bias, i, seen ? 0 : -igh_largest(c.dtype));
  }
  igh_tensor_upload(bias);
  igt_finish(run);
  igt_expect_identities(run);
  igh_attention_free(run);
}

IGT_TEST(huge_logits_have_weights_that_sum_to_one) {
  static const double sizes[] = {1e4, 1e5, 30, 1e18};
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_F32));
  IGT_EACH_VARIANT(variant) {
    IGT_EACH_TIER(tier) {
      for (size_t i = 0; i < IGT_COUNT(sizes); i++) {
        igh_attention_case c = igt_in_tier(igt_case(variant, 64, 64), tier);
        c.operands[IGH_Q].spread = c.operands[IGH_K].spread =
            fmin(sizes[i], igh_largest(c.dtype) / 6);
        c.operands[IGH_LSE_LOW].present = i == 3;
        igh_attention *run = new_with_ones(c);
        finish_and_check(run);
        igh_attention_free(run);
      }
    }
  }
}

/* Equal keys give each row equal logits, of either sign, however a kernel rounds them. */
static void check_ties(igh_attention_case c) {
  c.operands[IGH_Q].spread = c.operands[IGH_K].mean = 3000;
  c.operands[IGH_DV].wide = true;
  igh_attention *run = new_with_ones(c);
  igt_finish(run);
  const double share = (double)c.seq_q / (double)c.seq_k;
  igt_expect_values(run, IGH_DV, 0, c.seq_k * c.dim, share,
                    share * fmax(igh_epsilon(c.dtype), 0x1p-16));
  igt_expect_accurate(run);
  igh_attention_free(run);
}

IGT_TEST(huge_logits_that_tie_share_the_weight_evenly) {
  igt_set_walk(IGT_WIDE_ROWS_TOO(IG_F16, IG_F32));
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c = igt_case(variant, 70, 150);
    check_ties(c);
    c.options.scale = -0.3;
    check_ties(igt_in_tier(c, igt_tier_in_turn(variant, 0)));
    /* The forward and the backward take other kernels, and round the same logits. */
    c = igt_case(variant, 3, 300);
    c.options.kv_splits = 3;
    c.operands[IGH_MAX_LOGIT].present = true;
    for (int has_low = 0; has_low < 2; has_low++) {
      c.operands[IGH_LSE_LOW].present = has_low;
      check_ties(c);
    }
  }
}

/* The logits of a row cross the threshold from one key tile to the next, in either direction. */
IGT_TEST(large_and_small_logits_mix_under_every_option) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F16));
  IGT_EACH_VARIANT(variant) {
    IGT_EACH_TIER(tier) {
      igh_attention_case c = igt_case(variant, 140, 270);
      c.heads_q = 2;
      c.options.mask = IG_MASK_CAUSAL;
      c.operands[IGH_Q].spread = 400;
      c.has_ones = true;
      if (tier == igt_tier_in_turn(variant, 0)) {
        igh_attention_case with_options = igt_with_options(c, tier);
        with_options.options.softcap *= 1000;
        igt_check(&with_options);
      }
      if (tier == IG_TIER_shaped) c.operands[IGH_ALIBI] = (igh_operand_case){true, .spread = 9};
      if (tier == IG_TIER_sparse) c = igt_with_blocks(c, 50, 128, 0.4);
      if (tier != IG_TIER_sparse) c = igt_in_tier(c, tier);
      igt_check(&c);
    }
  }
}

/* Each of the 4 masked rows gives the sink the weight of one more key. Its O is then that share
 * less than 1, and so is its D with the other columns of V at 0. */
IGT_TEST(a_sink_as_low_as_the_mask_keeps_its_share) {
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_BF16));
  IGT_EACH_VARIANT(variant) {
    for (int has_low = 0; has_low < 2; has_low++) {
      igh_attention_case c = igt_case(variant, 20, 7);
      c.operands[IGH_SINK] = (igh_operand_case){.present = true, .mean = -0x1p100};
      c.operands[IGH_D_SINK].present = c.operands[IGH_BIAS].wide = true;
      c.operands[IGH_LSE_LOW].present = has_low;
      c.operands[IGH_V].spread = 1e-30;
      igh_attention *run = new_with_masked_rows(c, -0x1p100);
      igt_finish(run);
      igt_expect_values(run, IGH_O, 0, 1, 7 / 8.0, 8 * FLT_EPSILON);
      igt_expect_values(run, IGH_D_SINK, 0, 1, -MASKED_ROWS * 7 / 64.0, 16 * FLT_EPSILON);
      igh_attention_free(run);
    }
  }
}

/* f32 rounds such distances, and both passes must round them alike. */
IGT_TEST(alibi_over_a_billion_places_has_weights_that_sum_to_one) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F32));
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c = igt_case(variant, 90, 200);
    c.options.align = IG_ALIGN_TOP_LEFT;
    c.options.q_start = 1000000007;
    c.operands[IGH_ALIBI] = (igh_operand_case){.present = true, .mean = 0.3};
    igh_attention *run = new_with_ones(c);
    finish_and_check(run);
    igh_attention_free(run);
  }
}

/* ALiBi cancels the one large dot product, so LSE is small although the logit's terms are not. */
static void check_cancelling_alibi(igh_attention_case c) {
  c.options.scale = 0.11;
  c.operands[IGH_Q].spread = c.operands[IGH_K].spread = 1e-30;
  c.operands[IGH_ALIBI] = (igh_operand_case){.present = true, .mean = 0.11 * 30720 * 30720 - 50};
  igh_attention *run = new_with_ones(c);
  igh_tensor_set(&run->tensors[IGH_Q], 0, 30720);
  igh_tensor_set(&run->tensors[IGH_K], (c.seq_k - 2) * c.dim, 30720);
  igh_tensor_upload(&run->tensors[IGH_Q]);
  igh_tensor_upload(&run->tensors[IGH_K]);
  igt_finish(run);
  igt_expect_identities(run);
  igh_attention_free(run);
}

IGT_TEST(both_passes_round_alibi_alike_whichever_kernel_the_forward_takes) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F16));
  IGT_EACH_VARIANT(variant) {
    check_cancelling_alibi(igt_case(variant, 1, 256));
    igh_attention_case c = igt_case(variant, 1, 100);
    check_cancelling_alibi(c);
    c.options.kv_splits = 2;
    check_cancelling_alibi(c);
    c.options.kv_splits = 0;
    c.operands[IGH_MAX_LOGIT].present = true;
    check_cancelling_alibi(c);
  }
}

IGT_TEST(scales_and_softcaps_at_the_end_of_f32_are_right_or_refused) {
  igt_set_walk(IGT_ALL_ROWS);
  IGT_EACH_VARIANT(variant) {
    if (variant->dtype == IG_F16 || variant->dim > 192) continue;
    igh_attention_case c = igt_case(variant, 20, 40);
    c.options.softcap = 1e30;
    c.operands[IGH_Q].spread = c.operands[IGH_K].spread = 1e11;
    igt_check(&c);
    c.options.softcap = 0;
    c.options.scale = 3e38;
    c.operands[IGH_Q].spread = c.operands[IGH_K].spread = 1e-16;
    c.forward_only = c.has_ones = true;
    igt_check(&c);
    c.options.scale = 1e39;
    igh_attention *run = igh_attention_new(igt_backend(), &c);
    igh_attention_call(run, IGH_FORWARD, &(igh_text){0});
    cr_expect_eq(run->status, igt_backend() == IG_CPU ? IG_OK : IG_UNSUPPORTED);
    igh_attention_free(run);
  }
}

/* FlashAttention marks a row without keys so. */
IGT_TEST(a_row_whose_lse_is_plus_infinity_adds_to_no_gradient) {
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_BF16));
  IGT_EACH_VARIANT(variant) {
    const igh_attention_case c = igt_case(variant, 1, 30);
    igh_attention *run = igt_run(&c);
    igh_tensor_set(&run->tensors[IGH_LSE], 0, INFINITY);
    igh_tensor_upload(&run->tensors[IGH_LSE]);
    igt_redo_backward(run);
    igt_expect_unseen_keys(run, 0, c.seq_k);
    igh_attention_free(run);
  }
}

IGT_TEST(asking_for_lse_low_changes_no_bit_of_ordinary_rows) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_BF16));
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c =
        igt_with_options(igt_case(variant, 70, 140), igt_tier_in_turn(variant, 0));
    c.seqlens_q = (const int64_t[]){61};
    igh_attention *without = igt_run(&c);
    c.operands[IGH_LSE_LOW].present = true;
    igh_attention *with = igt_run(&c);
    igt_expect_same_bits(with, without);
    igt_expect_identities(with);
    igh_attention_free(with);
    igh_attention_free(without);
  }
}

IGT_TEST(a_left_padded_batch_keeps_the_identities) {
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_F32));
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c = igt_case(variant, 140, 140);
    c.sequences = c.heads_q = 2;
    check_left_padding(c, 70);
  }
}

IGT_LARGE_TEST(long_sequences_with_large_rows_keep_the_identities) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F16));
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c = igt_case(variant, 700, 700);
    c.sequences = 2;
    c.heads_q = 4;
    c.heads_k = 2;
    check_left_padding(c, 333);
    c.has_ones = true;
    c.options.mask = IG_MASK_CAUSAL;
    c.operands[IGH_Q].spread = c.operands[IGH_K].spread = 1e4;
    igh_attention *run = igt_run(&c);
    igt_expect_identities(run);
    igt_check_last_alone(run);
    igh_attention_free(run);
  }
}
