/* Every variant against the reference. Cases go from simple to hard, so the first failure is the
 * most telling. */
#include "tests/attention/support.h"

static void check_lengths(const igt_variant *variant) {
  const int64_t f = variant->forward_rows;
  const int64_t b = variant->backward_rows;
  const int64_t n = IGT_KEY_TILE;
  const int64_t lengths[][2] = {{f, n},          {b, 2 * n},      {2 * b, n},
                                {2 * f, 3 * n},  {1, 1},          {7, 9},
                                {63, 65},        {65, 63},        {f - 1, n - 1},
                                {f + 1, n + 1},  {b - 1, n + 1},  {b + 1, n - 1},
                                {n + 1, n + 1},  {1, 5 * n + 1},  {3 * f + 1, 1},
                                {33, 4 * n - 1}, {5 * b + 3, 17}, {2 * n + 1, 2 * n + 1},
                                {0, 5},          {5, 0},          {0, 0}};
  for (ig_mask mask = IG_MASK_NONE; mask <= IG_MASK_CAUSAL; mask++) {
    for (size_t i = 0; i < IGT_COUNT(lengths); i++) {
      igh_attention_case c = igt_case(variant, lengths[i][0], lengths[i][1]);
      c.options.mask = mask;
      c.data_seed = i;
      /* Only the plain tier has tall tiles. */
      if (c.seq_q <= 2 * n) c = igt_in_tier(c, igt_tier_in_turn(variant, i + mask));
      igt_check(&c);
    }
  }
  igh_attention_case no_batch = igt_case(variant, 5, 5);
  no_batch.sequences = 0;
  igt_check(&no_batch);
}

static void check_heads(const igt_variant *variant) {
  /* Batch, heads_q, heads_k, seq_q, seq_k. */
  static const int64_t shapes[][5] = {{3, 1, 1, 70, 130}, {1, 3, 3, 130, 70}, {2, 4, 2, 65, 129},
                                      {1, 7, 1, 33, 140}, {1, 32, 1, 9, 130}, {2, 34, 2, 3, 20},
                                      {1, 16, 1, 130, 9}, {2, 4, 2, 0, 3}};
  for (size_t i = 0; i < IGT_COUNT(shapes); i++) {
    igh_attention_case c = igt_case(variant, shapes[i][3], shapes[i][4]);
    c.sequences = shapes[i][0];
    c.heads_q = shapes[i][1];
    c.heads_k = shapes[i][2];
    c.options.mask = i % 2 ? IG_MASK_NONE : IG_MASK_CAUSAL;
    c = igt_with_options(c, igt_tier_in_turn(variant, i));
    igt_check(&c);
  }
}

static void check_windows(const igt_variant *variant) {
  /* window_left, window_right, sink_tokens, seq_q, seq_k. */
  static const int64_t windows[][5] = {{0, 0, 0, 260, 260},
                                       {31, 0, 0, 400, 400},
                                       {127, 0, 0, 130, 390},
                                       {128, 1, 0, 390, 130},
                                       {-1, 70, 0, 140, 270},
                                       {5, -1, 0, 270, 140},
                                       {16, 0, 4, 530, 530},
                                       {3, 2, 129, 70, 650},
                                       {2, 2, 1, 450, 20},
                                       {-1, -1, 0, 20, 140},
                                       {INT64_MAX, INT64_MAX, INT64_MAX, 20, 140}};
  for (ig_align align = IG_ALIGN_BOTTOM_RIGHT; align <= IG_ALIGN_TOP_LEFT; align++) {
    for (size_t i = 0; i < IGT_COUNT(windows); i++) {
      igh_attention_case c = igt_case(variant, windows[i][3], windows[i][4]);
      if (align == IG_ALIGN_TOP_LEFT && c.seq_q == c.seq_k) continue;
      c.options = (ig_attention){.mask = IG_MASK_WINDOW,
                                 .align = align,
                                 .window_left = windows[i][0],
                                 .window_right = windows[i][1],
                                 .sink_tokens = windows[i][2]};
      c = igt_in_tier(c, igt_tier_in_turn(variant, i + align));
      igt_check(&c);
    }
  }
  for (int tall = 0; tall < 2; tall++) {
    igh_attention_case c = igt_case(variant, tall ? 200 : 70, tall ? 70 : 300);
    c.options = (ig_attention){.mask = IG_MASK_CAUSAL, .align = IG_ALIGN_TOP_LEFT};
    igt_check(&c);
  }
}

/* The large scales make the running maximum jump from tile to tile. */
static void check_scales(const igt_variant *variant) {
  static const double scales[] = {1, 0.01, -0.2, 3, 1e-12};
  for (size_t i = 0; i < IGT_COUNT(scales); i++) {
    igh_attention_case c = igt_case(variant, 40, 300);
    c.options = (ig_attention){.mask = IG_MASK_CAUSAL, .scale = scales[i]};
    IGT_EACH_TIER(tier) {
      c = igt_in_tier(c, tier);
      igt_check(&c);
    }
  }
}

static void check_outputs(const igt_variant *variant) {
  enum { F32 = 1, ACCUMULATE = 2 };
  for (int kind = 1; kind <= (F32 | ACCUMULATE); kind++) {
    /* The first rows see no key; then, under a window, no query sees the first keys. */
    for (int wide = 0; wide < 2; wide++) {
      igh_attention_case c = igt_case(variant, wide ? 10 : 280, wide ? 400 : 140);
      c.heads_q = wide ? 16 : 2;
      c.options = (ig_attention){.mask = IG_MASK_WINDOW, .window_left = 140};
      c.accumulate = kind & ACCUMULATE;
      for (int gradient = IGH_DQ; gradient <= IGH_DV; gradient++) {
        c.operands[gradient].wide = kind & F32;
      }
      igt_check(&c);
    }
  }
  igh_attention_case inference = igt_case(variant, 70, 130);
  inference.forward_only = inference.no_lse = true;
  igt_check(&inference);
}

static void check_dims(igh_attention_case c, int64_t dim, int64_t dim_v) {
  c.dim = dim;
  c.dim_v = dim_v;
  c.options.mask = IG_MASK_CAUSAL;
  igt_check(&c);
}

/* Dims that are no tile size, from just above the next smaller variant's up to this one's. */
static void check_odd_dims(const igt_variant *variant) {
  static const int64_t dims[] = {1,  2,   7,   8,   17,  24,  33,  40,  63,  65,  80,
                                 96, 120, 127, 129, 160, 192, 255, 257, 320, 448, 511};
  for (size_t i = 0; i < IGT_COUNT(dims); i++) {
    igh_attention_case c = igt_case(variant, 21, 135);
    c.heads_q = 2;
    c.dim = dims[i];
    if (dims[i] >= variant->dim || igt_variant_holding(variant->family, &c) != variant) continue;
    IGT_EACH_TIER(tier) { check_dims(igt_with_options(c, tier), dims[i], 0); }
    check_dims(c, dims[i], variant->dim);
    check_dims(c, variant->dim, dims[i]);
  }
  IGT_EACH_TIER(tier) {
    const int64_t narrow[] = {1, 24, 13, 40, variant->dim / 2};
    igh_attention_case c = igt_with_options(igt_case(variant, 70, 135), tier);
    check_dims(c, narrow[tier], variant->dim);
    check_dims(c, variant->dim, narrow[tier]);
  }
}

IGT_TEST(lengths_round_every_tile_edge) {
  igt_set_walk(IGT_WIDE_ROWS_TOO(IG_F16, IG_F16));
  IGT_EACH_VARIANT(variant) { check_lengths(variant); }
}

IGT_TEST(heads_scales_and_outputs) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F16));
  IGT_EACH_VARIANT(variant) {
    check_heads(variant);
    check_scales(variant);
    check_outputs(variant);
  }
}

IGT_TEST(windows_and_sink_tokens) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F32));
  IGT_EACH_VARIANT(variant) { check_windows(variant); }
}

IGT_TEST(dims_that_are_no_tile_size) {
  igt_set_walk(IGT_WIDE_ROWS_TOO(IG_F16, IG_F16));
  IGT_EACH_VARIANT(variant) { check_odd_dims(variant); }
}

IGT_LARGE_TEST(long_sequences_and_more_tiles_than_multiprocessors) {
  igt_set_walk(IGT_ALL_ROWS);
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c = igt_case(variant, 1300, 1411);
    c.options.mask = IG_MASK_CAUSAL;
    igt_check(&c);

    c = igt_case(variant, 9, 131);
    c.sequences = 50;
    c.heads_q = c.heads_k = 6;
    igt_check(&c);
  }
}
