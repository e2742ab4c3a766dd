/* A sequence's gradients follow from that sequence alone: not from max_seqlen or its neighbours. */
#include "tests/attention/support.h"

/* Runs one sequence of `whole` in a call without lengths, and expects the same bits. */
static void expect_same_alone(const igh_attention *whole, int64_t sequence) {
  igh_attention_case c = whole->c;
  c.cu_seqlens_q = c.cu_seqlens_k = c.seqlens_q = c.seqlens_k = NULL;
  c.options.max_seqlen_q = c.options.max_seqlen_k = 0;
  c.seq_q = whole->queries.spans[sequence].count;
  c.seq_k = whole->keys.spans[sequence].count;
  c.sequences = 1;
  c.first_sequence = c.options.batch_start = sequence;
  igh_attention *alone = igt_run(&c);
  igh_text report = {0};
  igt_expect(igh_attention_same_sequences(alone, whole, &report), alone, "bits differ alone",
             &report);
  igh_attention_free(alone);
}

/* Rounding to 16 bits would hide most changes of order. */
static igh_attention_case with_f32_gradients(igh_attention_case c) {
  c.operands[IGH_DQ].wide = c.operands[IGH_DK].wide = c.operands[IGH_DV].wide = true;
  return c;
}

/* On sm90 a group of 32 heads has one part up to 4 tiles of queries, and two up to 8. The rows of
 * this batch would give it four. */
Test(sm90, a_group_is_cut_by_its_own_sequence) {
  enum { TILE = 64 };
  igh_attention_case c = igt_bf16_case(72, 9 * TILE, 70);
  c.sequences = 2;
  c.heads_q = 32;
  c.cu_seqlens_q = (const int64_t[]){0, 20, 21 + 4 * TILE};
  c.cu_seqlens_k = (const int64_t[]){0, 30, 70};
  c.operands[IGH_DK].wide = true;
  igh_attention *whole = igt_run(&c);
  igt_expect_accurate(whole);
  expect_same_alone(whole, 0);
  expect_same_alone(whole, 1);
  igh_attention_free(whole);
}

IGT_TEST(gradients_do_not_follow_the_padded_axes) {
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_BF16));
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c = with_f32_gradients(igt_case(variant, 2100, 300));
    c.sequences = 2;
    c.heads_q = 8;
    c.seqlens_q = (const int64_t[]){3, 33};
    c.seqlens_k = (const int64_t[]){20, 40};
    c.options.mask = IG_MASK_CAUSAL;
    c.dim = c.dim - 56;
    c.dim_v = 8;
    igh_attention *whole = igt_run(&c);
    expect_same_alone(whole, 0);
    expect_same_alone(whole, 1);
    igh_attention_free(whole);
  }
}

/* Only blocks past the end of the short sequence are visible. They lie in its one tile, which is
 * then visited, and skipped when the sequence is alone. */
IGT_TEST(a_skipped_tile_gives_the_zeros_of_a_visited_one) {
  igh_attention *runs[2];
  for (int i = 0; i < 2; i++) {
    igh_attention_case c = igt_with_blocks(igt_bf16_case(16, 20 << i, 20), 20, 20, 0);
    c.seqlens_q = (const int64_t[]){20};
    c.options.scale = -0.25;
    runs[i] = igh_attention_new(igt_backend(), &c);
    igh_tensor_set(&runs[i]->tensors[IGH_BLOCK_MASK], 0, 0);
    igh_tensor_upload(&runs[i]->tensors[IGH_BLOCK_MASK]);
    igt_finish(runs[i]);
  }
  igh_text report = {0};
  igt_expect(igh_attention_same_sequences(runs[0], runs[1], &report), runs[0], "bits differ",
             &report);
  for (int i = 0; i < 2; i++) igh_attention_free(runs[i]);
}

IGT_LARGE_TEST(a_long_neighbour_changes_no_gradient) {
  static const int64_t starts[] = {0, 700, 700 + 4096};
  for (int i = 0; i < 4; i++) {
    igh_attention_case c = igt_bf16_case(128, starts[2], starts[2]);
    if (i >= 2) c = with_f32_gradients(c);
    c.sequences = 2;
    c.heads_q = 32;
    c.heads_k = 8;
    c.cu_seqlens_q = c.cu_seqlens_k = starts;
    c.options.max_seqlen_q = c.options.max_seqlen_k = i == 3 ? 0 : 4096;
    c.options.mask = i % 2 == 0 ? IG_MASK_CAUSAL : IG_MASK_NONE;
    igh_attention *whole = igt_run(&c);
    expect_same_alone(whole, 0);
    expect_same_alone(whole, 1);
    igh_attention_free(whole);
  }
}
