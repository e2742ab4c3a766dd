/* What changes no bit of top-k attention: layouts, the batch, storage, and decoding. */
#include "tests/attention/top_k_cases.h"

enum { FEW_QUERIES = 64 }; /* with more, a second KV head would cost too much */

static igh_attention_case busy_case(igt_head head, int64_t queries, int64_t group, int64_t slots) {
  igh_attention_case c = igt_top_k_case(head, queries, group, slots);
  c.options.mask = IG_MASK_CAUSAL;
  c.top_k.empty = 0.1;
  c.top_k.has_hot_key = true;
  c.operands[IGH_SINK].present = c.operands[IGH_D_SINK].present = true;
  c.operands[IGH_MAX_LOGIT].present = c.operands[IGH_LSE_LOW].present = true;
  return c;
}

/* An unaligned K and a copied V also leave the fitted kernels, which must have the others' bits. */
IGT_TEST(top_k_keeps_its_bits_in_any_layout_and_on_any_part_of_the_gpu) {
  for (size_t i = 0; i < igt_top_k_heads(); i++) {
    igh_attention_case c = busy_case(igt_top_k_head(i), 2, 3, IGT_TILE_SLOTS + 6);
    c.sums_dv &= i % 2 == 0;
    igh_attention *want = igt_run(&c);
    c.max_sms = 1;
    c.options.kv_splits = 3;
    c.dirt = (igh_dirt)(i % IGH_DIRT_KINDS);
    c.operands[IGH_KEY_IDS].wide = true;
    c.operands[IGH_KEY_IDS].layout = (igh_layout){.order = {3, 2, 1, 0}, .flip = 8, .misalign = 1};
    c.operands[IGH_KEY_WEIGHTS].layout = (igh_layout){.order = {0, 3, 2, 1}, .pad = {0, 1, 0, 3}};
    igt_check_same(&c, want);
    for (igh_operand operand = IGH_FIRST_DATA; operand < IGH_OPERANDS; operand++) {
      if (c.sums_dv) c.operands[operand].layout = (igh_layout){.pad = {0, 3, 1}, .misalign = 1};
    }
    if (!c.sums_dv) c.inputs = IGH_SEPARATE, c.options.kv_splits = 0;
    igt_check_same(&c, want);
    igh_attention_free(want);
  }
}

/* In bf16 a share has two parts, which the fitted kernel adds in memory. */
Test(sm90, top_k_gradients_of_several_parts_keep_their_bits_on_any_kernel) {
  static const int64_t groups[] = {65, 128, 129, 200};
  for (size_t i = 0; i < IGT_COUNT(groups); i++) {
    igh_attention_case c = busy_case(igt_top_k_head(0), 3, groups[i], i == 0 ? 70 : 9);
    c.operands[IGH_KEY_WEIGHTS].present = false;
    c.sums_dv = i % 2 == 0;
    igh_attention *want = igt_run(&c);
    c.max_sms = 2;
    igt_check_same(&c, want);
    c.operands[IGH_K].layout = c.operands[IGH_V].layout = (igh_layout){.misalign = 1};
    igt_check_same(&c, want);
    igh_attention_free(want);
  }
}

static void without_key_weights(igh_attention_case *c) {
  c->operands[IGH_KEY_WEIGHTS].present = false;
}

static void check_decode(igh_attention_case c) {
  c.forward_only = true;
  c.sums_dv = false;
  igh_attention *whole = igt_run(&c);
  const igh_chunk last = {c.seq_q - 1, 1};
  const igh_chunk neighbour = {.queries = 1, .is_neighbour = true, .neighbour_keys = 9};
  igt_check_cut((igh_cut){whole, .count = 1, .chunks = {last}, .pages.rows = 16}, NULL);
  igt_check_cut(
      (igh_cut){whole, .count = 2, .chunks = {neighbour, {0, 1, .left_pad_k = 3}}, .packed = true},
      NULL);
  igt_check_cut(
      (igh_cut){whole, .first_head = c.heads_q - 2, .heads = 2, .count = 1, .chunks = {last}},
      without_key_weights);
  igh_attention_free(whole);
}

IGT_TEST(a_decoded_top_k_token_has_the_bits_of_training) {
  for (size_t i = 0; i < igt_top_k_heads(); i++) {
    check_decode(busy_case(igt_top_k_head(i), 3, i % 2 ? 66 : 5, i % 2 ? 30 : 130));
  }
}

IGT_LARGE_TEST(a_decoded_top_k_token_has_the_bits_of_training_at_a_models_sizes) {
  for (size_t i = 0; i < igt_top_k_heads(); i++) {
    igh_attention_case c = busy_case(igt_top_k_head(i), 300, 128, IGT_SEGMENT_SLOTS);
    c.seq_k = 5000;
    check_decode(c);
    c.top_k.slots = 2 * IGT_SEGMENT_SLOTS + 70;
    c.heads_q = 16;
    check_decode(c);
  }
}

/* The case's sequence keeps its bits as the second of a packed batch, beside another KV head, and
 * left-padded in pages. */
static void check_batches(igh_attention_case c, int64_t other_queries) {
  c.first_sequence = c.first_head_k = 1;
  igh_attention *alone = igt_run(&c);
  const int64_t starts_q[] = {0, other_queries, other_queries + c.seq_q};
  const int64_t starts_k[] = {0, 11, 11 + c.seq_k};
  igh_attention_case batch = c;
  batch.sequences = 2;
  batch.first_sequence = 0;
  batch.cu_seqlens_q = starts_q;
  batch.cu_seqlens_k = starts_k;
  batch.seq_q = starts_q[2];
  batch.seq_k = starts_k[2];
  if (c.seq_q < FEW_QUERIES) {
    batch.first_head_k = 0;
    batch.heads_k = 2;
    batch.heads_q *= 2;
  }
  igh_attention *packed = igt_run(&batch);
  igt_expect_same_sequences(alone, packed);
  igh_attention_free(packed);

  const int64_t pad = 2;
  c.seqlens_k = &alone->c.seq_k;
  c.left_pad_q = c.left_pad_k = &pad;
  c.seq_q += pad;
  c.seq_k += pad;
  c.pages = (igh_paging){.rows = 16, .spare = 1, .seed = 5};
  igh_attention *paged = igt_run(&c);
  igt_expect_same_sequences(alone, paged);
  igh_attention_free(paged);
  igh_attention_free(alone);
}

IGT_TEST(top_k_gradients_keep_their_bits_in_any_batch) {
  for (size_t i = 0; i < igt_top_k_heads(); i++) {
    igh_attention_case c = busy_case(igt_top_k_head(i), 3, 2, 40);
    c.seq_k = 9;
    c.operands[IGH_DK].wide = c.operands[IGH_DV].wide = i % 2;
    check_batches(c, 1);
  }
}

Test(portable, top_k_gradients_of_several_blocks_of_queries_keep_their_bits_in_any_batch) {
  igh_attention_case c = busy_case((igt_head){IG_F16, 8, 8}, IGT_BLOCK_QUERIES + 9, 1, 2);
  c.options.mask = IG_MASK_NONE;
  c.operands[IGH_KEY_WEIGHTS].present = false;
  c.operands[IGH_DK].wide = true;
  check_batches(igt_with_summed_dv(c), 30);
}

/* Two parts, and shares of f32 with dV apart, leave a block only 88 queries. */
Test(sm90, top_k_gradients_of_several_short_blocks_keep_their_bits_in_any_batch) {
  igh_attention_case c = busy_case(igt_top_k_head(0), 92, 65, 4);
  c.seq_k = 5;
  c.top_k.empty_rows = 0.6;
  c.options.mask = IG_MASK_NONE;
  c.operands[IGH_KEY_WEIGHTS].present = c.sums_dv = false;
  c.operands[IGH_DK].wide = c.operands[IGH_DV].wide = true;
  check_batches(c, 9);
}

IGT_LARGE_TEST(top_k_gradients_of_long_sequences_keep_their_bits_in_any_batch) {
  for (size_t i = 0; i < igt_top_k_heads(); i++) {
    igh_attention_case c = busy_case(igt_top_k_head(i), 2 * IGT_BLOCK_QUERIES + 90, 4, 200);
    c.seq_k = c.seq_q;
    c.top_k.follows_mask = true;
    c.accumulate = i % 3 == 2;
    check_batches(c, IGT_BLOCK_QUERIES + 30);
    check_batches(busy_case(igt_top_k_head(i), 40, 128, 700), 100);
  }
  check_batches(busy_case(igt_top_k_head(0), IGT_BLOCK_QUERIES, 128, 70), 100);
}
