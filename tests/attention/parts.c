/* The backward's sums that several items share: parts of a GQA group, and stretches. Each follows
 * from its own sequence. */
#include "tests/attention/support.h"

/* The first part has fewer heads, and the shorter sequence fewer parts. */
IGT_TEST(a_group_is_summed_in_uneven_parts) {
  static const int64_t dims[] = {72, 136, 256, 320};
  static const int64_t queries[] = {65, 3};
  for (size_t i = 0; i < IGT_COUNT(dims); i++) {
    igh_attention_case c = igt_in_either_type(igt_bf16_case(dims[i], 65, i == 1 ? 70 : 5), i);
    c.heads_q = 17;
    c.sequences = 2;
    c.seqlens_q = queries;
    igh_attention *run = igt_run(&c);
    igt_expect_accurate(run);
    igt_check_last_alone(run);
    igh_attention_free(run);
    if (!igt_is_hopper()) break;
  }
}

/* The first key tile takes single heads, and the second pairs. */
IGT_TEST(short_causal_items_take_heads_in_pairs) {
  static const int64_t lengths[] = {1100, 1030};
  for (int64_t heads = 2; heads <= (igt_is_hopper() ? 3 : 2); heads++) {
    igh_attention_case c = igt_bf16_case(igt_is_hopper() ? 72 : 8, 1100, 140);
    c.heads_q = heads;
    c.options.mask = IG_MASK_CAUSAL;
    c.sequences = 4 - heads;
    c.seqlens_q = lengths;
    igh_attention *run = igt_run(&c);
    igt_expect_accurate(run);
    if (c.sequences > 1) igh_attention_free(igt_run_alone(run, 1, 0));
    igh_attention_free(run);
  }
}

/* The sequence runs without lengths, with them, and beside one that makes a block take its
 * stretches in turn. */
static void check_stretches(igh_attention_case c) {
  igh_attention *alone = igt_run(&c);
  igt_expect_accurate(alone);
  const int64_t queries[] = {c.seq_q, 1};
  const int64_t keys[] = {c.seq_k, 1};
  c.sequences = 2;
  c.seqlens_q = queries;
  c.seqlens_k = keys;
  for (int in_turn = 0; in_turn < 2; in_turn++) {
    if (in_turn) *(c.seq_q < c.seq_k ? &c.seq_q : &c.seq_k) = 513;
    igh_attention *run = igt_run(&c);
    igt_expect_same_sequences(alone, run);
    igh_attention_free(run);
  }
  igh_attention_free(alone);
}

IGT_TEST(many_queries_pass_few_keys_in_stretches) {
  check_stretches(igt_bf16_case(8, 6200, 3));
  if (!igt_is_hopper()) return;
  check_stretches(igt_in_either_type(igt_bf16_case(72, 4100, 5), 1));
  check_stretches(igt_bf16_case(136, 4100, 2));
}

IGT_TEST(many_keys_pass_few_queries_in_stretches) {
  igh_attention_case c = igt_bf16_case(igt_is_hopper() ? 136 : 8, 3, 4200);
  c.heads_q = 2;
  check_stretches(c);
}

IGT_LARGE_TEST(long_sides_have_up_to_eight_stretches) {
  static const int64_t dims[] = {64, 128, 256};
  for (size_t i = 0; i < 2 * IGT_COUNT(dims); i++) {
    igh_attention_case c = igt_in_either_type(
        igt_bf16_case(dims[i / 2], i % 2 ? 130 : 16500, i % 2 ? 16500 : 130), i / 2);
    check_stretches(c);
  }
}
