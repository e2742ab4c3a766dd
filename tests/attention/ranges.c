/* Key ranges: beside any other mask and any storage, and with no work for what they hide. */
#include <math.h>

#include "fuzz/harness/attention_pattern.h"
#include "tests/attention/values.h"

IGT_TEST(one_range_or_two_per_head_and_per_batch) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F32));
  static const int64_t runs[] = {128, 1, 64, 7};
  IGT_EACH_VARIANT(variant) {
    for (unsigned i = 0; i < IGT_COUNT(runs); i++) {
      igh_attention_case c = igt_case(variant, 150, 270);
      if (i == 2) c = igt_with_options(c, IG_TIER_full);
      c = igt_with_ranges(c, runs[i], 0.4);
      c.pattern.has_two = i % 2;
      *(i % 2 ? &c.sequences : &c.heads_q) = 2;
      c.operands[IGH_KEY_RANGES].unit_axes = i == 3 ? 1 : i & 2;
      c.operands[IGH_BIAS].unit_axes = 3;
      if (i == 1)
        c.operands[IGH_KEY_RANGES].layout = (igh_layout){.order = {3, 1, 0, 2}, .flip = 4};
      igt_check(&c);
    }
  }
}

IGT_TEST(ranges_on_wide_heads) {
  static const int64_t dims[][2] = {{256, 256}, {512, 64}, {576, 512}};
  for (size_t i = 0; i < IGT_COUNT(dims); i++) {
    igh_attention_case c = igt_with_ranges(igt_bf16_case(dims[i][0], i ? 20 : 70, 140), 64, 0.3);
    c.dim_v = dims[i][1];
    c.pattern.has_two = true;
    igt_check(&c);
  }
}

/* A tile that one mask shows and another hides must not be waited for. */
IGT_TEST(ranges_on_top_of_a_band_blocks_and_lengths) {
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_BF16));
  static const int64_t starts_q[] = {5, 135, 135, 400};
  static const int64_t starts_k[] = {0, 50, 60, 500};
  static const int64_t used_k[] = {43, 0, 390};
  static const int64_t pads[] = {7, 0, 33};
  static const ig_attention bands[] = {
      {.mask = IG_MASK_CAUSAL},
      {.mask = IG_MASK_WINDOW, .window_left = 100, .sink_tokens = 3},
      {.mask = IG_MASK_CAUSAL, .align = IG_ALIGN_TOP_LEFT, .q_start = 300, .k_start = 20}};
  IGT_EACH_VARIANT(variant) {
    for (size_t i = 0; i < IGT_COUNT(bands); i++) {
      igh_attention_case c = igt_with_ranges(igt_case(variant, 400, 500), 100, 0.3);
      c.options = bands[i];
      c.pattern.queries = 265;
      c.data_seed = i;
      c.sequences = 3;
      c.cu_seqlens_q = starts_q;
      c.seqlens_k = used_k;
      c.left_pad_q = c.left_pad_k = i > 0 ? pads : NULL;
      if (i == 0) c = igt_with_blocks(c, 128, 24, 0.3);
      if (i == 2) c.pages.rows = 16;
      if (i != 2) c.cu_seqlens_k = starts_k;
      igt_check(&c);
    }
  }
}

static void set_range(igh_attention *run, int64_t j, int32_t begin, int32_t end) {
  int32_t *bounds = igh_key_bounds(run, 0, 0, j);
  bounds[0] = begin;
  bounds[1] = end;
}

/* The pattern is not asked where the ranges lie, nor what they show. */
IGT_TEST(ranges_follow_the_rows_of_k_and_count_queries_from_the_first) {
  static const int64_t pad_q[] = {3};
  static const int64_t pad_k[] = {130};
  igh_attention_case c = igt_with_ranges(igt_bf16_case(64, 9, 200), 1, 0);
  c.left_pad_q = pad_q;
  c.left_pad_k = pad_k;
  c.operands[IGH_V] = (igh_operand_case){.mean = 3};
  igh_attention *run = igh_attention_new(igt_backend(), &c);
  igh_tensor *ranges = &run->tensors[IGH_KEY_RANGES];
  for (int64_t i = 0; i < ranges->count; i++) igh_tensor_set(ranges, i, 0);
  igh_tensor_set(ranges, (int64_t)2 * 140, 1);
  igh_tensor_set(ranges, 2 * 140 + 1, 4);
  igh_tensor_upload(ranges);
  igt_finish(run);
  igt_expect_masked_rows(run, 0, 4);
  igt_expect_values(run, IGH_O, 4 * c.dim, 3 * c.dim, 3, 0);
  igt_expect_masked_rows(run, 7, 2);
  igt_expect_unseen_keys(run, 0, 140);
  igt_expect_unseen_keys(run, 141, 59);
  igh_attention_free(run);
}

/* Keys 128 to 255 are seen by no query, and queries 128 to 255 see no key. */
static igh_attention *run_with_a_gap(const igh_attention_case *c, double in_gap) {
  igh_attention *run = igh_attention_new(igt_backend(), c);
  for (int32_t j = 0; j < c->seq_k; j++) {
    set_range(run, j, j < 128 ? INT32_MIN : j, j < 256 ? 128 : INT32_MAX);
  }
  igh_tensor_upload(&run->tensors[IGH_KEY_RANGES]);
  for (igh_operand operand = IGH_Q; operand <= IGH_V; operand++) {
    igh_tensor *tensor = &run->tensors[operand];
    for (int64_t i = 128 * c->dim; i < 256 * c->dim; i++) igh_tensor_set(tensor, i, in_gap);
    igh_tensor_upload(tensor);
  }
  igt_finish(run);
  return run;
}

/* Any product with a row of the gap would spread its NaN. */
IGT_TEST(empty_rows_and_unseen_keys_give_zeros_and_take_no_products) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F32));
  IGT_EACH_VARIANT(variant) {
    const igh_attention_case c = igt_with_ranges(igt_case(variant, 300, 300), 1, 0);
    igh_attention *want = run_with_a_gap(&c, 1);
    igh_attention *got = run_with_a_gap(&c, NAN);
    igt_expect_accurate(want);
    igt_expect_masked_rows(want, 128, 128);
    igt_expect_unseen_keys(want, 128, 128);
    igt_expect_same_bits(got, want);
    igh_attention_free(got);
    igh_attention_free(want);
  }
}

/* As in speculative decoding. A warp's rows are then several heads' queries, in any order. */
IGT_TEST(ranges_under_packed_heads) {
  static const int64_t shapes[][3] = {/* dim, queries, heads */
                                      {64, 21, 3},
                                      {128, 30, 2},
                                      {64, 5, 16},
                                      {256, 19, 5}};
  for (size_t i = 0; i < IGT_COUNT(shapes); i++) {
    igh_attention_case c = igt_bf16_case(shapes[i][0], shapes[i][1], i == 0 ? 2200 : 200);
    c = igt_with_ranges(c, 3, 0.2);
    c.heads_q = shapes[i][2];
    c.operands[IGH_KEY_RANGES].unit_axes = 2;
    c.pattern.has_two = i % 2;
    c.forward_only = true;
    igt_check(&c);
  }
}

IGT_TEST(ranges_over_huge_logits) {
  igh_attention_case c = igt_with_ranges(igt_bf16_case(64, 70, 300), 50, 0.3);
  c.operands[IGH_Q].spread = 1e5;
  igt_check(&c);
}

/* Rows of the table that are longer than a word, with whole words that are empty. */
IGT_TEST(few_ranges_among_many) {
  igh_attention_case c = igt_with_ranges(igt_bf16_case(64, 20, 9000), 128, 0.93);
  igt_check(&c);
  c = igt_with_ranges(igt_bf16_case(64, 4300, 20), 9, 0.5);
  igt_check(&c);
}

/* With so many rows and no max_seqlen, a cell holds several tiles. */
static void check_coarse_cells(int64_t rows) {
  static const int64_t starts[] = {3, 303, 1000};
  igh_attention_case c = igt_with_ranges(igt_bf16_case(8, 1000, 1000), 300, 0.3);
  c.pattern.queries = 700;
  c.sequences = 2;
  c.cu_seqlens_q = c.cu_seqlens_k = starts;
  igt_check_in_more_rows(c, rows);
}

IGT_TEST(coarse_cells_change_no_bit) { check_coarse_cells((1 << 18) + 1); }

IGT_LARGE_TEST(the_coarsest_cells_change_no_bit) {
  for (int64_t rows = 1 << 20; rows <= 1 << 24; rows *= 4) check_coarse_cells(rows - 1);
}

IGT_LARGE_TEST(ranges_on_a_full_gpu_give_the_same_bits) {
  igt_set_walk(IGT_ALL_ROWS);
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c = igt_with_ranges(igt_case(variant, 2500, 2500), 200, 0.5);
    c.pattern.has_two = variant->dim == 64;
    c.heads_q = 8;
    c.heads_k = 4;
    igh_attention *first = igt_run(&c);
    igt_check_last_alone(first);
    for (c.max_sms = 0; c.max_sms < 100; c.max_sms += 45) igt_check_same(&c, first);
    igh_attention_free(first);
  }
}
