/* Packed and padded sequences: empty ones, bad lengths, and the rows that none of them uses. */
#include <math.h>

#include "tests/attention/values.h"

#define LIST(...) ((const int64_t[]){__VA_ARGS__})

static igh_attention_case packed(igh_attention_case c, int64_t sequences, const int64_t *queries,
                                 const int64_t *keys) {
  c.sequences = sequences;
  c.cu_seqlens_q = queries;
  c.cu_seqlens_k = keys;
  return c;
}

static void check_empty_sequences(const igt_variant *variant, ig_tier tier) {
  igh_attention_case c = packed(igt_with_options(igt_case(variant, 73, 135), tier), 4,
                                LIST(0, 0, 70, 73, 73), LIST(0, 5, 135, 135, 135));
  igh_attention *run = igt_run(&c);
  igt_expect_unseen_keys(run, 0, 5);
  igt_expect_masked_rows(run, 70, 3);
  igt_expect_accurate(run);
  igh_attention_free(run);

  const int64_t *none = LIST(0, 0, 0, 0, 0);
  const int64_t *all = LIST(0, 9, 9, 20, 21);
  c.seq_q = c.seq_k = 21;
  for (int sides = 0; sides < 3; sides++) {
    c = packed(c, 4, sides & 1 ? all : none, sides & 2 ? all : none);
    igt_check(&c);
    c = packed(c, 3, NULL, NULL);
    c.seqlens_q = sides & 1 ? all : none;
    c.seqlens_k = sides & 2 ? all : none;
    igt_check(&c);
    c.seqlens_q = c.seqlens_k = NULL;
  }
  c = packed(c, 0, none, none);
  igt_check(&c);
}

static void check_tail_padding(const igt_variant *variant, ig_tier tier) {
  const int64_t *starts = LIST(0, 60, 160);
  igh_attention_case c = packed(igt_in_tier(igt_case(variant, 192, 192), tier), 2, starts, starts);
  igh_attention *run = igt_run(&c);
  igt_expect_masked_rows(run, 160, 32);
  igt_expect_unseen_keys(run, 160, 32);
  igt_expect_accurate(run);
  igh_attention_free(run);
}

/* Unused rows lie before, between and after the sequences, and the diagonal differs in each. */
static void check_mixed_lengths(const igt_variant *variant, ig_tier tier, int kind) {
  igh_attention_case c = igt_with_options(igt_case(variant, 131, 140), tier);
  c.sequences = 3;
  c.seqlens_q = LIST(129, 1, 17);
  c.seqlens_k = LIST(30, 140, 129);
  igh_attention_case gaps = packed(c, 3, LIST(3, 133, 140, 157), LIST(1, 31, 180, 310));
  gaps.seq_q = 160;
  gaps.seq_k = 315;
  if (kind & 1) c = gaps;
  c.options.mask = kind & 2 ? IG_MASK_WINDOW : IG_MASK_CAUSAL;
  c.options.window_left = kind & 2 ? 20 : 0;
  c.options.align = (kind + tier) % 3 ? IG_ALIGN_BOTTOM_RIGHT : IG_ALIGN_TOP_LEFT;
  for (int operand = 0; operand < IGH_RNG; operand++) {
    c.operands[operand].wide = (operand + kind) % 3 == 0;
  }
  if (kind == 2) *(tier == IG_TIER_plain ? &c.seqlens_q : &c.seqlens_k) = NULL;
  igt_check(&c);
}

/* More sequences than a block has threads, of every short length. */
static void check_many_sequences(const igt_variant *variant) {
  enum { SEQUENCES = 1100 };
  int64_t starts[SEQUENCES + 1] = {0};
  for (int64_t s = 0; s < SEQUENCES; s++) starts[s + 1] = starts[s] + (s % 30 ? 0 : s % 7 + s / 99);
  int64_t rows = starts[SEQUENCES];
  igh_attention_case c = packed(igt_case(variant, rows, rows), SEQUENCES, starts, starts);
  c.options.mask = IG_MASK_CAUSAL;
  igt_check(&c);
}

IGT_TEST(packed_padded_and_empty_sequences) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_BF16));
  check_many_sequences(igt_next(NULL));
  IGT_EACH_VARIANT(variant) {
    IGT_EACH_TIER(tier) {
      check_empty_sequences(variant, tier);
      check_tail_padding(variant, tier);
      for (int kind = 0; kind < 4; kind++) check_mixed_lengths(variant, tier, kind);
    }
  }
}

typedef struct {
  bool is_offset;
  int place;
  int64_t value;
  int64_t first_bad; /* sequence */
} bad_length;

/* Three sequences with room for 5, 12 and 6 of 25 rows, and a max_seqlen of 12. */
static void check_bad_length(igh_attention_case c, bad_length bad, bool in_keys) {
  int64_t lists[IGH_RNG][4] = {{0, 5, 17, 23}, {0, 5, 17, 23}, {4, 12, 6}, {5, 11, 6}};
  igh_operand operand = (bad.is_offset ? IGH_CU_SEQLENS_Q : IGH_SEQLENS_Q) + in_keys;
  lists[operand][bad.place] = bad.value;
  c.operands[operand].wide = bad.value != (int32_t)bad.value;
  c.sequences = 3;
  c.seq_q = c.seq_k = 12;
  /* Used lengths are padded on the keys' turn, and packed on the queries'. */
  if (bad.is_offset || !in_keys) {
    c = packed(c, 3, lists[IGH_CU_SEQLENS_Q], lists[IGH_CU_SEQLENS_K]);
    c.seq_q = c.seq_k = 25;
    c.options.max_seqlen_q = c.options.max_seqlen_k = 12;
  }
  if (!bad.is_offset) {
    c.seqlens_q = lists[IGH_SEQLENS_Q];
    c.seqlens_k = lists[IGH_SEQLENS_K];
  }
  igh_attention *run = igt_run(&c);
  cr_expect_eq(igh_tensor_get(&run->faults, 0), IG_FAULT_BAD_LENGTH);
  int64_t rows = c.cu_seqlens_q ? 25 : 36;
  int64_t first = c.cu_seqlens_q ? LIST(0, 5, 17)[bad.first_bad] : 12 * bad.first_bad;
  igt_expect_masked_rows(run, first, rows - first);
  igt_expect_unseen_keys(run, first, rows - first);
  igt_expect_accurate(run);
  igh_attention_free(run);
}

/* Each pass ORs its bit into the word, and needs no word. */
static void check_fault_word(const igt_variant *variant) {
  igh_attention_case c = igt_case(variant, 9, 9);
  c.seqlens_k = LIST(10);
  igh_attention *run = igh_attention_new(igt_backend(), &c);
  for (igh_pass pass = IGH_FORWARD; pass < IGH_PASSES; pass++) {
    igh_tensor_set(&run->faults, 0, IG_FAULT_BAD_ID);
    igh_tensor_upload(&run->faults);
    igt_call(run, pass);
    igt_wait(run);
    cr_expect(igh_tensor_download(&run->faults));
    cr_expect_eq(igh_tensor_get(&run->faults, 0), IG_FAULT_BAD_ID | IG_FAULT_BAD_LENGTH);
  }
  igh_attention_free(run);

  run = igh_attention_new(igt_backend(), &c);
  run->context.faults = NULL;
  run->has_bad_length = false;
  igt_finish(run);
  igt_expect_masked_rows(run, 0, 9);
  igh_attention_free(run);
}

IGT_TEST(bad_lengths_set_the_fault_word_and_empty_the_rest) {
  igt_set_walk(IGT_WIDE_ROWS_TOO(IG_F16, IG_F32));
  const int64_t high_bit = INT64_C(1) << 32;
  const bad_length bads[] = {{true, 0, -1, 0},           {true, 2, 4, 1},
                             {true, 3, 26, 2},           {true, 2, 18, 1},
                             {true, 1, INT32_MAX, 0},    {true, 2, high_bit + 17, 1},
                             {true, 3, INT64_MIN, 2},    {false, 0, -1, 0},
                             {false, 1, 13, 1},          {false, 2, INT32_MIN, 2},
                             {false, 2, high_bit + 6, 2}};
  IGT_EACH_VARIANT(variant) {
    for (size_t i = 0; i < 2 * IGT_COUNT(bads); i++) {
      igh_attention_case c =
          igt_with_options(igt_case(variant, 0, 0), igt_tier_in_turn(variant, i));
      check_bad_length(c, bads[i / 2], i % 2);
    }
    check_fault_word(variant);
  }
}

static const igh_operand inputs_with_rows[] = {IGH_Q, IGH_K, IGH_V, IGH_BIAS, IGH_D_O, IGH_D_LSE};

static igh_attention *run_with(const igh_attention_case *c, int64_t sequence, double value) {
  igh_attention *run = igh_attention_new(igt_backend(), c);
  for (size_t i = 0; i < IGT_COUNT(inputs_with_rows); i++) {
    igt_set_owned(run, inputs_with_rows[i], sequence, value);
  }
  igt_finish(run);
  return run;
}

static void check_padding_values(const igh_attention_case *c) {
  igh_attention *zeros = run_with(c, -1, 0);
  for (int i = 0; i < 2; i++) {
    igh_attention *run = run_with(c, -1, i ? INFINITY : NAN);
    igt_expect_same_bits(run, zeros);
    igh_attention_free(run);
  }
  /* The backward's O and LSE are inputs too, and need not be the forward's. */
  igh_tensor *lse = &zeros->tensors[IGH_LSE];
  for (int64_t i = 0; i < lse->count; i++) {
    igh_tensor_set(lse, i, i % 5 ? igh_tensor_get(lse, i) + 0.5 : -INFINITY);
  }
  igt_set_owned(zeros, IGH_LSE, -1, NAN);
  igt_set_owned(zeros, IGH_O, 0, 0.25);
  igt_set_owned(zeros, IGH_O, -1, NAN);
  igt_redo_backward(zeros);
  igh_text report = {0};
  igt_expect(igh_attention_judge_pass(zeros, IGH_BACKWARD, &report), zeros,
             "wrong from the given O and LSE", &report);
  igh_attention_free(zeros);
}

static void check_nan_neighbour(const igh_attention_case *c) {
  igh_attention *run = run_with(c, 1, NAN);
  igh_attention_free(igt_run_alone(run, 0, 0));
  igh_attention_free(igt_run_alone(run, 2, 0));
  igh_attention_free(run);
}

IGT_TEST(nan_in_unused_rows_or_another_sequence_changes_no_bit) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_BF16));
  IGT_EACH_VARIANT(variant) {
    IGT_EACH_TIER(tier) {
      igh_attention_case c = igt_with_options(igt_case(variant, 40, 128), tier);
      c.seqlens_q = LIST(19, 3, 9);
      c.seqlens_k = LIST(33, 5, 130);
      check_padding_values(&c);
      c = packed(c, 3, LIST(1, 21, 24, 35), LIST(2, 40, 45, 177));
      c.seq_k = 180;
      check_padding_values(&c);
      c.seqlens_q = c.seqlens_k = NULL;
      check_nan_neighbour(&c);
    }
  }
}

/* One block takes every item, long and short, and some without rows for its first consumer. The
 * last dims leave slabs of Q that no load fills, where a NaN of O would stay. */
IGT_TEST(o_that_leaves_through_the_memory_of_q_spoils_no_later_item) {
  static const int64_t dims[][2] = {{256, 256}, {200, 136}, {128, 256}};
  for (size_t i = 0; i < (igt_is_hopper() ? IGT_COUNT(dims) : 1); i++) {
    igh_attention_case c = igt_in_either_type(igt_bf16_case(dims[i][0], 220, 660), i);
    c.dim_v = dims[i][1];
    c.heads_q = c.heads_k = c.max_sms = 1;
    c.options.kv_splits = 1;
    c.forward_only = true;
    c = packed(c, 4, LIST(0, 10, 140, 210, 220), LIST(0, 200, 400, 650, 660));
    igt_check(&c);
    check_nan_neighbour(&c);
  }
}
