/* Block masks: any size of block, beside any other mask, and with no work for what they hide. */
#include <math.h>
#include <string.h>

#include "tests/attention/support.h"

IGT_TEST(blocks_of_any_size_per_head_and_per_batch) {
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_F32));
  static const int32_t sizes[][2] = {{1, 1},   {64, 64},  {128, 128},      {7, 130},
                                     {200, 3}, {64, 256}, {INT32_MAX, 16}, {16, INT32_MAX}};
  static const double hidden[] = {0.5, 0.8, 0.3};
  IGT_EACH_VARIANT(variant) {
    for (size_t i = 0; i < IGT_COUNT(sizes); i++) {
      igh_attention_case c = igt_case(variant, 150, 270);
      if (i % 3 == 2) c = igt_with_options(c, IG_TIER_full);
      c = igt_with_blocks(c, sizes[i][0], sizes[i][1], hidden[i % IGT_COUNT(hidden)]);
      *(i % 2 ? &c.sequences : &c.heads_q) = 2;
      c.operands[IGH_BLOCK_MASK].unit_axes = i / 2 % 4;
      c.operands[IGH_BIAS].unit_axes = 3;
      igt_check(&c);
    }
  }
}

/* Narrow blocks are packed into bits, by a loop that follows the mask's layout. */
IGT_TEST(narrow_blocks_in_any_layout) {
  static const int32_t sizes[][2] = {{1, 1},  {3, 5},   {16, 16},      {31, 32},
                                     {48, 1}, {1, 100}, {INT32_MAX, 1}};
  static const igh_layout layouts[] = {
      {.misalign = 1}, {.order = {0, 1, 3, 2}, .flip = 4}, {.broadcast = 4}, {.broadcast = 8}};
  for (size_t i = 0; i < IGT_COUNT(sizes); i++) {
    for (size_t layout = 0; layout < (i == 0 ? IGT_COUNT(layouts) : 2); layout++) {
      igh_attention_case c = igt_bf16_case(layout == 1 && i < 2 ? 192 : 64, 200, 270);
      c = igt_with_blocks(c, sizes[i][0], sizes[i][1], 0.5);
      c.pattern = (igh_pattern){.run = 130, .queries = 200, .hidden = 0.2, .in_blocks = layout < 2};
      c.data_seed = i + layout;
      c.operands[IGH_BLOCK_MASK].layout = layouts[layout];
      igt_check(&c);
    }
  }
}

/* A tile that the band sees and the blocks hide must not be waited for, nor the reverse. */
IGT_TEST(blocks_on_top_of_a_band_and_lengths) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_BF16));
  static const int64_t starts_q[] = {0, 130, 130, 400};
  static const int64_t starts_k[] = {0, 50, 60, 600};
  static const ig_attention bands[] = {
      {.mask = IG_MASK_CAUSAL},
      {.mask = IG_MASK_WINDOW, .window_left = 100, .sink_tokens = 3},
      {.mask = IG_MASK_WINDOW, .align = IG_ALIGN_TOP_LEFT, .window_left = 9, .window_right = 200}};
  IGT_EACH_VARIANT(variant) {
    for (size_t i = 0; i < IGT_COUNT(bands); i++) {
      igh_attention_case c = igt_case(variant, 400, 600);
      c.options = bands[i];
      c = igt_with_blocks(c, i == 2 ? 64 : 128, i == 0 ? 256 : 128, 0.5);
      c.data_seed = i;
      c.sequences = 3;
      c.heads_q = 2;
      c.cu_seqlens_q = starts_q;
      c.cu_seqlens_k = starts_k;
      c.accumulate = i == 1;
      igt_check(&c);
    }
  }
}

/* Rows of the table that are longer than a word, with whole words that are empty. */
IGT_TEST(few_blocks_among_many) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F16));
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c = igt_with_blocks(igt_case(variant, 20, 9000), 128, 128, 0.93);
    igt_check(&c);
    c.seq_q = 9000;
    c.seq_k = 20;
    igt_check(&c);
    c = igt_with_blocks(igt_case(variant, 140, 140), 64, 64, 1);
    igt_check(&c);
  }
}

/* Each of sm90's consumers walks its own cells, and may see none of a segment, a split or an item.
 */
IGT_TEST(blocks_of_64_over_segments_and_splits) {
  static const int32_t splits[] = {1, 0, 9};
  for (size_t i = 0; i < 2 * IGT_COUNT(splits); i++) {
    igh_attention_case c = igt_bf16_case(i % 2 ? 128 : 64, 150, i % 2 ? 6200 : 2400);
    c = igt_with_blocks(c, 64, 64, i % 2 ? 0.96 : 0.7);
    c.options.kv_splits = splits[i / 2];
    c.data_seed = i;
    c.max_sms = 1;
    c.forward_only = true;
    igh_attention *run = igt_run(&c);
    igt_expect_accurate(run);
    const bool is_sm90 = igt_variant_for(&c, IGH_FORWARD)->family == IG_FAMILY_sm90;
    cr_expect_eq(strstr(run->kernels[IGH_FORWARD], "by cells") != NULL, is_sm90);
    igh_attention_free(run);
  }
}

/* Tiles within one large block share a row of the table, and those across its edge do not. */
IGT_TEST(blocks_that_hold_many_tiles) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_BF16));
  IGT_EACH_VARIANT(variant) {
    for (int32_t size = 1024; size <= 1100; size += 76) {
      igh_attention_case c = igt_with_blocks(igt_case(variant, 2300, 10), size, 5, 0.5);
      igt_check(&c);
      c = igt_with_blocks(igt_case(variant, 20, 2300), 10, size, 0.5);
      igt_check(&c);
    }
  }
}

/* With so many rows and no max_seqlen, a mask over one side is judged several tiles at a time. */
static void check_coarse_grains(int64_t rows) {
  static const int64_t starts[] = {3, 303, 1500};
  static const int32_t sizes[][2] = {{INT32_MAX, 100}, {90, INT32_MAX}, {INT32_MAX, 601}};
  for (size_t i = 0; i < IGT_COUNT(sizes); i++) {
    igh_attention_case c = igt_bf16_case(8, 1500, 1500);
    c = igt_with_blocks(c, sizes[i][0], sizes[i][1], 0.6);
    if (i == 2) c = igt_with_ranges(c, 300, 0.3);
    c.sequences = 2;
    c.cu_seqlens_q = c.cu_seqlens_k = starts;
    igt_check_in_more_rows(c, rows);
  }
}

IGT_TEST(coarse_grains_change_no_bit) { check_coarse_grains((1 << 18) + 1); }

IGT_LARGE_TEST(grains_that_share_rows_change_no_bit) { check_coarse_grains((1 << 20) + 1); }

/* A block past a sequence's end may show a tile, whose hidden NaN then reaches the results. That
 * must not depend on whether the batch has rows there. */
static igh_attention *run_with_hidden_nan(const igt_variant *variant, int64_t sequences) {
  static const int64_t starts_q[] = {0, 40, 168};
  static const int64_t starts_k[] = {0, 256, 260};
  igh_attention_case c = igt_case(variant, starts_q[sequences], starts_k[sequences]);
  c = igt_with_blocks(c, 8, 128, 0);
  c.sequences = sequences;
  c.cu_seqlens_q = starts_q;
  c.cu_seqlens_k = starts_k;
  c.options.max_seqlen_q = 128;
  c.options.max_seqlen_k = 256;
  igh_attention *run = igh_attention_new(igt_backend(), &c);
  for (int64_t block = 0; block < 5; block++) {
    igh_tensor_set(&run->tensors[IGH_BLOCK_MASK], 2 * block + 1, 0);
  }
  igh_tensor_set(&run->tensors[IGH_V], 200 * c.dim, NAN);
  igh_tensor_upload(&run->tensors[IGH_BLOCK_MASK]);
  igh_tensor_upload(&run->tensors[IGH_V]);
  igt_finish(run);
  return run;
}

IGT_TEST(the_tiles_taken_do_not_follow_the_batch) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_BF16));
  IGT_EACH_VARIANT(variant) {
    igh_attention *alone = run_with_hidden_nan(variant, 1);
    igh_attention *whole = run_with_hidden_nan(variant, 2);
    igt_expect_same_sequences(alone, whole);
    igh_attention_free(whole);
    igh_attention_free(alone);
  }
}

static void show_odd_runs(igh_attention *run, int32_t keys) {
  igh_tensor *mask = &run->tensors[IGH_BLOCK_MASK];
  for (int64_t i = 0; i < mask->count; i++) {
    igh_tensor_set(mask, i,
                   (double)(i % mask->view.shape[3] * run->c.options.block_k / keys % 2 != 0));
  }
  igh_tensor_upload(mask);
}

/* Any product with a hidden key would spread its NaN. */
static void check_hidden_keys(const igt_variant *variant, int32_t block, int32_t keys) {
  const igh_attention_case c = igt_with_blocks(igt_case(variant, 130, 512), block, block, 0);
  igh_attention *want = igh_attention_new(igt_backend(), &c);
  igh_attention *got = igh_attention_new(igt_backend(), &c);
  show_odd_runs(want, keys);
  show_odd_runs(got, keys);
  for (igh_operand operand = IGH_K; operand <= IGH_V; operand++) {
    igh_tensor *tensor = &got->tensors[operand];
    for (int64_t i = 0; i < tensor->count; i++) {
      if (i / c.dim / keys % 2 == 0) igh_tensor_set(tensor, i, NAN);
    }
    igh_tensor_upload(tensor);
  }
  igt_finish(want);
  igt_finish(got);
  igt_expect_accurate(want);
  igt_expect_same_bits(got, want);
  igh_attention_free(got);
  igh_attention_free(want);
}

IGT_TEST(hidden_blocks_take_no_products) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F32));
  IGT_EACH_VARIANT(variant) {
    check_hidden_keys(variant, 64, 64);
    check_hidden_keys(variant, 128, 128);
    check_hidden_keys(variant, 1, 128);
  }
}

IGT_LARGE_TEST(a_sparse_mask_on_a_full_gpu_gives_the_same_bits) {
  igt_set_walk(IGT_ALL_ROWS);
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c = igt_with_blocks(igt_case(variant, 2500, 2500), 384, 256, 0.7);
    if (variant->dim == 64) c = igt_with_blocks(c, 192, 64, 0.85);
    c.heads_q = 8;
    c.heads_k = 4;
    igh_attention *first = igt_run(&c);
    igt_check_last_alone(first);
    for (c.max_sms = 0; c.max_sms < 100; c.max_sms += 45) igt_check_same(&c, first);
    igh_attention_free(first);
  }
}
