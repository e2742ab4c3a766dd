/* Short queries over long keys: packed groups, key splits, and the ways to store a cache. */
#include <string.h>

#include "tests/attention/support.h"
#ifdef IG_SIMULATED
#include "fuzz/sim/sim.h"
#endif

static igh_attention_case decode_case(int64_t dim, int64_t queries, int64_t keys, int64_t group) {
  igh_attention_case c = igt_bf16_case(dim, queries, keys);
  c.heads_q = group;
  c.forward_only = true;
  c.options.mask = IG_MASK_CAUSAL;
  return c;
}

static bool is_on_hopper(const igh_attention *run) {
  return igt_backend() != IG_CPU &&
         igt_variant_for(&run->c, IGH_FORWARD)->family != IG_FAMILY_portable;
}

static void expect_note(const igh_attention *run, const char *note, bool wanted) {
  igh_text report = {0};
  igh_say(&report, "want %s\"%s\"\n", wanted ? "" : "no ", note);
  igt_expect((strstr(run->kernels[IGH_FORWARD], note) != NULL) == wanted, run, "wrong kernels",
             &report);
}

IGT_TEST(a_group_of_any_size_is_packed_into_rows) {
  static const int64_t shapes[][3] = {{64, 1, 4},   {128, 1, 64},  {128, 3, 7}, {80, 16, 5},
                                      {512, 1, 64}, {512, 1, 128}, {256, 2, 3}};
  for (size_t i = 0; i < IGT_COUNT(shapes); i++) {
    igh_attention_case c = decode_case(shapes[i][0], shapes[i][1], 290, shapes[i][2]);
    if (igt_backend() == IG_CUDA_PORTABLE && c.heads_q > 8) c.heads_q = 3;
    c.dtype = i % 2 ? IG_F16 : IG_BF16;
    c.operands[IGH_SINK].present = true;
    c.operands[IGH_MAX_LOGIT].present = i % 3 == 0;
    c.options.kv_splits = (int32_t)(i % 3);
    igh_attention *run = igt_run(&c);
    igt_expect_accurate(run);
    if (is_on_hopper(run)) expect_note(run, "pack", true);
    igh_attention_free(run);
  }
}

IGT_TEST(key_splits_serve_every_option_and_length) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F16));
  static const int64_t used_q[] = {2, 5, 0};
  static const int64_t used_k[] = {0, 2100, 70};
  static const int32_t splits[] = {0, 2, 5, INT32_MAX, 3};
  IGT_EACH_VARIANT(variant) {
    IGT_EACH_TIER(tier) {
      igh_attention_case c = igt_with_options(igt_case(variant, 5, 2100), tier);
      c.sequences = 3;
      c.heads_q = 2;
      c.seqlens_q = used_q;
      c.seqlens_k = used_k;
      c.forward_only = tier != IG_TIER_plain;
      c.options.kv_splits = splits[igt_tier_in_turn(variant, tier)];
      if (tier % 2 && c.options.kv_splits) {
        c.options.mask = IG_MASK_WINDOW;
        c.options.window_left = 200;
        c.options.sink_tokens = 4;
      }
      igh_attention *run = igt_run(&c);
      igt_expect_accurate(run);
      if (igt_backend() != IG_CPU) expect_note(run, "merge", true);
      igh_attention_free(igt_run_alone(run, 1, 0));
      igh_attention_free(run);
    }
  }
}

IGT_TEST(a_seventeenth_query_changes_no_kernel) {
  igh_attention_case c = decode_case(64, 16, 4200, 2);
  igh_attention *fewer = igt_run(&c);
  c.seq_q = 17;
  igh_attention *more = igt_run(&c);
  if (igt_backend() != IG_CPU) expect_note(more, "merge", true);
  cr_expect_str_eq(more->kernels[IGH_FORWARD], fewer->kernels[IGH_FORWARD]);
  igh_attention_free(more);
  igh_attention_free(fewer);
}

#ifdef IG_SIMULATED
IGT_TEST(a_short_paged_cache_takes_one_launch) {
  static const int64_t used_k[] = {300, 0, 2048};
  igh_attention_case c = decode_case(64, 1, 2048, 2);
  c.sequences = IGT_COUNT(used_k);
  c.seqlens_k = used_k;
  c.pages.rows = 16;
  const uint64_t before = ig_sim_launches();
  igh_attention *run = igt_run(&c);
  cr_expect_eq(ig_sim_launches() - before, igt_backend() != IG_CPU);
  igt_expect_accurate(run);
  igh_attention_free(run);
}
#endif

/* They are too many to check inline, so the device shares out the splits. */
IGT_TEST(the_long_ones_among_many_sequences_are_split) {
  int64_t used_k[70] = {[3] = 2100, [4] = 17, [69] = 4200};
  igh_attention_case c = decode_case(64, 1, 4200, 1);
  c.sequences = IGT_COUNT(used_k);
  c.seqlens_k = used_k;
  c.pages.rows = 64;
  c.operands[IGH_O].wide = true;
  igh_attention *split = igt_run(&c);
  if (igt_backend() != IG_CPU) expect_note(split, "merge", true);
  c.options.kv_splits = 1;
  igt_check_same(&c, split);
  igt_check_last_alone(split);
  igh_attention_free(split);
}

IGT_TEST(long_queries_take_key_splits_too) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_BF16));
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c = igt_case(variant, 150, 300);
    c.options.mask = IG_MASK_CAUSAL;
    c.options.kv_splits = 3;
    c.operands[IGH_O].layout.flip = 15;
    igt_check(&c);
  }
}

/* A mask for each head prevents packing. */
IGT_TEST(packing_changes_no_bit) {
  igh_attention_case c = igt_with_blocks(decode_case(64, 16, 520, 9), 16, 100, 0);
  c.options.kv_splits = 2;
  c.operands[IGH_O].wide = true;
  igh_attention *want = igt_run(&c);
  c.operands[IGH_BLOCK_MASK].unit_axes = 3;
  igt_check_same(&c, want);
  igh_attention_free(want);
}

/* A tile table prevents that. */
IGT_TEST(training_packs_heads_where_tiles_would_be_partly_empty) {
  static const struct {
    int64_t dim, tokens, group;
    bool packs;
  } shapes[] = {{64, 150, 4, true},  {128, 70, 7, true}, {256, 150, 2, true}, {192, 80, 3, true},
                {64, 250, 2, false}, {72, 270, 4, true}, {128, 420, 4, true}};
  for (size_t i = 0; i < (igt_is_hopper() ? IGT_COUNT(shapes) : 1); i++) {
    igh_attention_case c = igt_in_either_type(
        decode_case(shapes[i].dim, shapes[i].tokens, shapes[i].tokens, shapes[i].group), i);
    igh_attention *run = igt_run(&c);
    igt_expect_accurate(run);
    expect_note(run, "pack", shapes[i].packs && is_on_hopper(run));
    c = igt_with_blocks(c, 128, 128, 0);
    c.operands[IGH_BLOCK_MASK].unit_axes = 3;
    igh_attention *apart = igt_run(&c);
    expect_note(apart, "pack", false);
    igt_expect_same_bits(apart, run);
    igh_attention_free(apart);
    igh_attention_free(run);
  }
}

/* Whole words of tiles lie between the sink tokens and the window. */
IGT_TEST(sink_tokens_far_from_the_window) {
  for (int32_t splits = 1; splits <= 3; splits++) {
    igh_attention_case c = decode_case(64, 2, 7000, 2);
    c.options = (ig_attention){
        .mask = IG_MASK_WINDOW, .window_left = 900, .sink_tokens = 70, .kv_splits = splits};
    igt_check(&c);
  }
}

/* LSE alone could not tell the splits' sums apart. */
IGT_TEST(unequal_splits_keep_their_weights_under_a_huge_logit) {
  igh_attention_case c = decode_case(64, 1, 330, 2);
  c.options.kv_splits = 2;
  c.operands[IGH_Q].spread = 1e-20;
  c.operands[IGH_O].wide = true;
  c.operands[IGH_BIAS] = (igh_operand_case){.present = true, .wide = true, .spread = 1e-20};
  igh_attention *want = igt_run(&c);
  c.operands[IGH_BIAS].mean = -0x1p40;
  igh_attention *got = igt_run(&c);
  igt_expect_accurate(want);
  if (igt_backend() != IG_CPU) {
    cr_expect_eq(igh_tensor_first_difference(&got->tensors[IGH_O], &want->tensors[IGH_O]), -1);
  }
  igh_attention_free(got);
  igh_attention_free(want);
}

static void check_cache(igh_attention_case c, const igh_attention *want, const char *note,
                        bool noted) {
  igh_attention *got = igt_run(&c);
  igt_expect_same_bits(got, want);
  if (is_on_hopper(got)) expect_note(got, note, noted);
  igh_attention_free(got);
}

/* The unused keys are NaN. */
IGT_TEST(a_cache_is_read_in_place_with_the_same_bits) {
  static const int64_t dims[][2] = {{64}, {128}, {200}, {512}, {512, 448}};
  static const int64_t used_k[] = {259, 64};
  for (size_t i = 0; i < IGT_COUNT(dims); i++) {
    igh_attention_case c = decode_case(dims[i][0], 1, 264, 2);
    c.dim_v = dims[i][1];
    c.sequences = 2;
    c.seqlens_k = used_k;
    c.options.kv_splits = (int32_t)i % 3;
    c.v_equals_k = true;
    igh_attention *want = igt_run(&c);
    igt_expect_accurate(want);
    c.inputs = IGH_V_IN_K;
    check_cache(c, want, "v is k", c.dim > 128);
    c.inputs = IGH_SEPARATE;
    c.operands[IGH_V].layout = (igh_layout){.order = {0, 2, 3, 1}};
    check_cache(c, want, "copy", false);
    igh_attention_free(want);
  }
}

IGT_LARGE_TEST(a_large_cache_gives_the_same_bits_on_any_part_of_the_gpu) {
  static const int64_t used_k[] = {9000, 1, 4097, 0, 777, 8999};
  for (int64_t dim = 128; dim <= 512; dim *= 4) {
    igh_attention_case c = decode_case(dim, 2, 9000, 32);
    c.heads_k = dim == 128 ? 8 : 1;
    c.sequences = IGT_COUNT(used_k);
    c.seqlens_k = used_k;
    c.operands[IGH_SINK].present = true;
    igh_attention *first = igt_run(&c);
    igt_check_last_alone(first);
    c.max_sms = 5;
    igt_check_same(&c, first);
    igh_attention_free(first);
  }
}
