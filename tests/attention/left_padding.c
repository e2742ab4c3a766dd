/* Left padding changes no bit in either pass, and a bad pad is a bad length. The pads hold NaN. */
#include "tests/attention/values.h"

static void expect_bits_of(const igh_attention *bare, const igh_attention_case *c) {
  igh_attention *run = igt_run(c);
  igh_text report = {0};
  igt_expect(igh_attention_same_sequences(bare, run, &report), run, "padding changed bits",
             &report);
  igt_expect_masked_rows(run, 0, run->queries.spans[0].first);
  igt_expect_unseen_keys(run, 0, run->keys.spans[0].first);
  igh_attention_free(run);
}

static void check_padding(igh_attention_case c, bool packed) {
  static const int64_t pad_q[] = {37, 2};
  static const int64_t pad_k[] = {5, 0};
  const int64_t used_q[] = {c.seq_q, 9};
  const int64_t used_k[] = {c.seq_k, 20};
  const int64_t starts_q[] = {1, c.seq_q + 40, c.seq_q + 51};
  const int64_t starts_k[] = {0, c.seq_k + 5, c.seq_k + 25};
  c.options.mask = IG_MASK_CAUSAL;
  igh_attention *bare = igt_run(&c);
  c.left_pad_q = c.left_pad_k = pad_q;
  c.seq_q += pad_q[0];
  c.seq_k += pad_q[0];
  if (packed) {
    c.sequences = 2;
    c.left_pad_k = pad_k;
    c.operands[IGH_LEFT_PAD_K].wide = true;
    c.cu_seqlens_q = starts_q;
    c.cu_seqlens_k = starts_k;
    c.seqlens_q = used_q;
    c.seqlens_k = used_k;
    c.seq_q = starts_q[2];
    c.seq_k = starts_k[2];
  }
  expect_bits_of(bare, &c);
  igh_attention_free(bare);
}

IGT_TEST(left_padding_changes_no_bit) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F16));
  IGT_EACH_VARIANT(variant) { check_padding(igt_case(variant, 100, 100), false); }
  IGT_EACH_TIER(tier) {
    check_padding(igt_with_options(igt_bf16_case(64, 70, 135), tier), tier % 2 == 0);
  }
}

IGT_LARGE_TEST(left_padding_changes_no_bit_in_each_variant_and_tier) {
  igt_set_walk(IGT_ALL_ROWS);
  IGT_EACH_VARIANT(variant) {
    check_padding(igt_case(variant, 700, 700), false);
    check_padding(igt_case(variant, 1, 2040), false);
    IGT_EACH_TIER(tier) {
      check_padding(igt_with_options(igt_case(variant, 300, 2100), tier), tier % 2 == 0);
    }
  }
}

/* Three sequences of 12 rows use 8 of them, and the second has the bad pad. */
IGT_TEST(a_bad_left_pad_is_a_bad_length) {
  static const int64_t bad[] = {-1, 5, 13, INT32_MAX, INT64_C(1) << 32, INT64_MIN};
  static const int64_t used[] = {8, 8, 8};
  for (size_t i = 0; i < 2 * IGT_COUNT(bad); i++) {
    const int64_t pads[] = {4, bad[i / 2], 0};
    igh_attention_case c = igt_bf16_case(64, 12, 12);
    c.sequences = 3;
    c.seqlens_q = c.seqlens_k = used;
    *(i % 2 ? &c.left_pad_q : &c.left_pad_k) = pads;
    c.operands[IGH_LEFT_PAD_Q].wide = c.operands[IGH_LEFT_PAD_K].wide = pads[1] != (int32_t)pads[1];
    igh_attention *run = igt_run(&c);
    cr_expect_eq(igh_tensor_get(&run->faults, 0), IG_FAULT_BAD_LENGTH);
    igt_expect_masked_rows(run, 12, 24);
    igt_expect_unseen_keys(run, 12, 24);
    igt_expect_accurate(run);
    igh_attention_free(run);
  }
}
