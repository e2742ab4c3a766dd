/* A token's O and LSE are its own: training, chunked prefill and decode give the same bits. */
#include "tests/attention/values.h"

enum { SEGMENT = 2048 }; /* the forward folds its sums after so many keys */

/* One call for the last `count` chunks of `queries` each. */
static igh_cut last_chunks(const igh_attention *whole, int count, int64_t queries) {
  igh_cut cut = {.whole = whole, .count = count};
  for (int i = 0; i < count; i++) {
    cut.chunks[i] = (igh_chunk){whole->c.seq_q - (count - i) * queries, queries};
  }
  return cut;
}

static igh_attention_case causal(igh_attention_case c, int64_t heads_q, int64_t heads_k) {
  c.heads_q = heads_q;
  c.heads_k = heads_k;
  c.options.mask = IG_MASK_CAUSAL;
  c.forward_only = true;
  return c;
}

static void check_decode(igh_attention_case c, int chunks) {
  igh_attention *whole = igt_run(&c);
  igt_check_cut(last_chunks(whole, 1, 1), NULL);
  igt_check_cut(last_chunks(whole, chunks, 16), NULL);
  igh_attention_free(whole);
}

IGT_TEST(a_decoded_token_has_the_bits_of_training) {
  check_decode(causal(igt_bf16_case(64, 300, 300), 4, 1), 2);
}

IGT_LARGE_TEST(a_decoded_token_has_the_bits_of_training_in_each_variant) {
  igt_set_walk(IGT_ALL_ROWS);
  IGT_EACH_VARIANT(variant) {
    check_decode(causal(igt_case(variant, 300, 300), 4, 1), IGH_MOST_CHUNKS);
    check_decode(causal(igt_case(variant, 2100, 2100), 4, 1), IGH_MOST_CHUNKS);
  }
}

/* The neighbours lie on both sides of each size at which the kernels or their packing change. */
static void check_neighbours(igh_attention_case c, const int64_t *queries, size_t count) {
  igh_attention *whole = igt_run(&c);
  for (size_t i = 0; i < count; i++) {
    igh_cut cut = last_chunks(whole, 1, 1);
    cut.packed = true;
    cut.chunks[cut.count++] =
        (igh_chunk){.queries = queries[i], .is_neighbour = true, .neighbour_keys = queries[i]};
    igt_check_cut(cut, NULL);
  }
  igh_attention_free(whole);
}

IGT_TEST(a_neighbour_changes_no_bit) {
  static const int64_t queries[] = {9, 17, 130};
  check_neighbours(causal(igt_bf16_case(64, 1, 2100), 2, 1), queries, IGT_COUNT(queries));
}

IGT_LARGE_TEST(a_neighbour_changes_no_bit_in_each_variant) {
  static const int64_t queries[] = {9, 16, 17, 64, 65, 129, 3000};
  igt_set_walk(IGT_ALL_ROWS);
  IGT_EACH_VARIANT(variant) {
    check_neighbours(causal(igt_case(variant, 1, 2100), 14, 2), queries, IGT_COUNT(queries));
  }
}

typedef enum {
  WINDOW,
  SINK_AND_SOFTCAP,
  ALIBI,
  SHARP,
  SINK_ON_KEY_0,
  RISING,
  SCORE_KINDS
} score_kind;

static igh_attention_case with_scores(igh_attention_case c, score_kind kind) {
  if (kind == WINDOW) {
    /* The queries' windows start on both sides of key 128 in a short row, or of the last border. */
    const int64_t edge = c.seq_k > SEGMENT + c.seq_q ? c.seq_k / SEGMENT * SEGMENT : IGT_KEY_TILE;
    c.options.mask = IG_MASK_WINDOW;
    c.options.window_left = c.seq_k - c.seq_q / 2 - edge;
    c.options.sink_tokens = 4;
  }
  if (kind == SINK_AND_SOFTCAP) c.options.softcap = 5;
  if (kind == SHARP) c.operands[IGH_Q].spread = 8;
  if (kind == SINK_ON_KEY_0) c.first_key_lead = 12;
  if (kind == RISING) c.rise_per_key = 60 / (double)c.seq_k;
  c.operands[IGH_SINK].present = kind == SINK_AND_SOFTCAP || kind == WINDOW;
  c.operands[IGH_ALIBI] =
      (igh_operand_case){.present = kind == ALIBI, .mean = 0.02, .spread = 0.005};
  c.operands[IGH_O].wide = kind % 2; /* f32 shows a difference that 16 bits would round away */
  return c;
}

static void ask_for_more(igh_attention_case *c) {
  c->operands[IGH_MAX_LOGIT].present = c->operands[IGH_LSE_LOW].present = true;
  c->max_sms = 1;
}

static void forbid_splits(igh_attention_case *c) { c->options.kv_splits = 1; }

static void check_served(igh_attention_case c, bool in_every_way) {
  igh_attention *whole = igt_run(&c);
  igh_cut decoded = last_chunks(whole, 1, 1);
  decoded.pages = (igh_paging){.rows = 16};
  igt_check_cut(decoded, NULL);

  igh_cut placed = {.whole = whole, .heads = 1, .count = 1, .chunks = {{3, 17, .left_pad_k = 37}}};
  placed.align = IG_ALIGN_TOP_LEFT;
  placed.keeps_later_keys = true;
  igt_check_cut(placed, ask_for_more);
  if (in_every_way) {
    igt_check_cut(decoded, forbid_splits);
    decoded.spare_k = 3 * (int64_t)SEGMENT;
    decoded.block_q = decoded.block_k = 48;
    igt_check_cut(decoded, NULL);

    igh_cut mixed = last_chunks(whole, IGH_MOST_CHUNKS, 1);
    mixed.chunks[0] = (igh_chunk){0, c.seq_q - IGH_MOST_CHUNKS + 1};
    mixed.packed = true;
    mixed.pages = (igh_paging){.rows = 5, .shared_slots = 100};
    igt_check_cut(mixed, NULL);
    igt_check_cut(last_chunks(whole, 1, c.seq_q), ask_for_more);
    igt_expect_accurate(whole);
  }
  igh_attention_free(whole);
}

static igh_attention_case latent(ig_dtype dtype, int64_t queries, int64_t keys) {
  igh_attention_case c = igt_bf16_case(576, queries, keys);
  c.dtype = dtype;
  c.dim_v = 512;
  c.v_equals_k = true;
  c.inputs = IGH_V_IN_K;
  return c;
}

IGT_TEST(a_token_keeps_its_bits_across_a_segment_border) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F32));
  /* The two suites start at different kinds, and so try them all between them. */
  int kind = igt_backend() == IG_CUDA ? WINDOW : SHARP;
  IGT_EACH_VARIANT(variant) {
    const igh_attention_case c = causal(igt_case(variant, 70, SEGMENT + 80), 1, 1);
    check_served(with_scores(c, (score_kind)(kind++ % SCORE_KINDS)), false);
  }
  check_served(with_scores(causal(igt_bf16_case(64, 70, SEGMENT + 30), 1, 1), RISING), false);
}

IGT_TEST(a_token_keeps_its_bits_under_each_kind_of_score) {
  for (score_kind kind = 0; kind < SCORE_KINDS; kind++) {
    check_served(with_scores(causal(igt_bf16_case(64, 70, 200), 1, 1), kind), kind == SHARP);
  }
  check_served(causal(latent(IG_BF16, 66, 140), 1, 1), false);
}

static void check_spellings(igh_attention_case c) {
  igh_attention *whole = igt_run(&c);
  igh_cut cut = last_chunks(whole, 1, c.seq_q);
  for (cut.spelling = IGH_AS_RANGES; cut.spelling <= IGH_AS_BOOLEANS; cut.spelling++) {
    igt_check_cut(cut, NULL);
  }
  igh_attention_free(whole);
}

IGT_TEST(the_spelling_of_a_mask_changes_no_bit) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F32));
  int kind = 0;
  IGT_EACH_VARIANT(variant) {
    const igh_attention_case c = causal(igt_case(variant, 140, 300), 1, 1);
    check_spellings(with_scores(c, WINDOW));
    check_spellings(with_scores(c, (score_kind)(1 + kind++ % (SCORE_KINDS - 1))));
    check_spellings(igt_with_ranges(c, 30, 0.3));
  }
  check_spellings(with_scores(causal(igt_bf16_case(64, 20, SEGMENT + 200), 2, 1), WINDOW));
}

IGT_LARGE_TEST(the_spelling_of_a_mask_changes_no_bit_under_any_scores) {
  igt_set_walk(IGT_ALL_ROWS);
  for (score_kind kind = 0; kind < SCORE_KINDS; kind++) {
    IGT_EACH_VARIANT(variant) {
      check_spellings(with_scores(causal(igt_case(variant, 300, SEGMENT + 400), 2, 1), kind));
    }
  }
}

/* On sm90 these take the forward by cells, and the booleans take whole tiles. */
static void check_blocks_of_64(igh_attention_case c, double hidden) {
  c = igt_with_blocks(c, 64, 64, hidden);
  igh_attention *whole = igt_run(&c);
  igh_cut cut = last_chunks(whole, 1, c.seq_q);
  cut.spelling = IGH_AS_BOOLEANS;
  igt_check_cut(cut, NULL);
  igh_attention_free(whole);
}

IGT_TEST(blocks_of_64_have_the_bits_of_booleans) {
  for (score_kind kind = SHARP; kind < SCORE_KINDS; kind++) {
    igh_attention_case c = igt_bf16_case(kind == SHARP ? 128 : 64, 100, SEGMENT + 330);
    c.dtype = kind == RISING ? IG_F16 : IG_BF16;
    c.options.scale = kind == SINK_ON_KEY_0 ? -0.1 : 0;
    check_blocks_of_64(with_scores(causal(c, 1, 1), kind), kind == RISING ? 0.3 : 0.75);
  }
  const igh_attention_case c = causal(igt_bf16_case(64, 150, 700), 1, 1);
  check_blocks_of_64(with_scores(c, WINDOW), 0.3);
  check_blocks_of_64(igt_with_ranges(c, 100, 0.2), 0.3);
}

IGT_LARGE_TEST(blocks_of_64_have_the_bits_of_booleans_under_any_scores) {
  static const double hidden[] = {0.1, 0.75, 0.97};
  igt_set_walk(IGT_ALL_ROWS);
  for (score_kind kind = 0; kind < SCORE_KINDS; kind++) {
    IGT_EACH_VARIANT(variant) {
      if (variant->dim > 128) continue;
      const igh_attention_case c = causal(igt_case(variant, 330, 3 * SEGMENT + 400), 2, 1);
      check_blocks_of_64(with_scores(c, kind), hidden[kind % IGT_COUNT(hidden)]);
      check_blocks_of_64(with_scores(c, kind), hidden[(kind + 1) % IGT_COUNT(hidden)]);
    }
  }
}

IGT_LARGE_TEST(a_token_keeps_its_bits_however_it_is_served) {
  static const int64_t keys[] = {SEGMENT + 3, 3 * SEGMENT + 200};
  igt_set_walk(IGT_ALL_ROWS);
  for (score_kind kind = 0; kind < SCORE_KINDS; kind++) {
    for (size_t i = 0; i < IGT_COUNT(keys); i++) {
      IGT_EACH_VARIANT(variant) {
        if (variant->dim > 256 && i == kind % 2) continue;
        check_served(with_scores(causal(igt_case(variant, 140, keys[i]), 2, 1), kind), true);
      }
    }
    const ig_dtype dtype = kind % 2 ? IG_F16 : IG_BF16;
    check_served(with_scores(causal(latent(dtype, 70, SEGMENT + 80), 4, 1), kind), true);
  }
}

/* With V = 1, any drift of the sums shows in O. */
static void check_long_row(int64_t queries, int64_t keys) {
  igh_attention_case c = igt_bf16_case(64, queries, keys);
  c.dtype = IG_F16;
  c.forward_only = true;
  c.operands[IGH_V].mean = 1;
  igh_attention *run = igt_run(&c);
  igt_expect_values(run, IGH_O, 0, run->tensors[IGH_O].count, 1, 0.001);
  igh_attention_free(run);
}

IGT_TEST(a_row_of_many_segments_does_not_drift) { check_long_row(1, 1 << 14); }

IGT_LARGE_TEST(the_longest_rows_do_not_drift) {
  for (int64_t keys = 1 << 20; keys <= 1 << 24; keys <<= 4) {
    check_long_row(1, keys);
    check_long_row(130, keys);
  }
}
