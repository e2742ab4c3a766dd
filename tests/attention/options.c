/* Each option alone, in every tier that can serve it, and then all of them together. */
#include "tests/attention/support.h"

#define GIVEN \
  { .present = true }
#define WIDE \
  { .present = true, .wide = true }
#define WIDE_GRADIENTS [IGH_DQ] = WIDE, [IGH_DK] = WIDE, [IGH_DV] = WIDE
#define SINKS [IGH_SINK] = GIVEN, [IGH_D_SINK] = GIVEN
#define TOP_LEFT .align = IG_ALIGN_TOP_LEFT

static const int64_t used_q[] = {9, 66};
static const int64_t used_k[] = {131, 40};
static const int64_t starts_q[] = {0, 1, 68};
static const int64_t starts_k[] = {2, 131, 139};

enum { LAST_START = INT32_MAX - 200 };

/* The sizes come later. */
static const igh_attention_case plain_options[] = {
    {.options = {.mask = IG_MASK_CAUSAL}},
    {.options = {.mask = IG_MASK_CAUSAL, TOP_LEFT}},
    {.options = {.mask = IG_MASK_WINDOW, .window_left = 7, .window_right = 3, .sink_tokens = 2}},
    {.seqlens_q = used_q, .seqlens_k = used_k},
    {.cu_seqlens_q = starts_q, .cu_seqlens_k = starts_k},
    {.operands = {[IGH_SINK] = GIVEN}},
    {.operands = {SINKS}},
    {.operands = {[IGH_D_LSE] = GIVEN}},
    {.operands = {[IGH_O] = WIDE}},
    {.operands = {WIDE_GRADIENTS}},
    {.accumulate = true, .operands = {SINKS}},
    {.accumulate = true, .seqlens_q = used_q, .seqlens_k = used_k, .operands = {WIDE_GRADIENTS}},
    {.forward_only = true, .no_lse = true, .operands = {[IGH_SINK] = GIVEN}},
    {.options = {.mask = IG_MASK_CAUSAL, TOP_LEFT, .q_start = 100, .k_start = 3}},
    {.options = {.mask = IG_MASK_CAUSAL, TOP_LEFT, .k_start = 30}},
    {.options = {.mask = IG_MASK_WINDOW,
                 TOP_LEFT,
                 .window_left = 20,
                 .sink_tokens = 9,
                 .q_start = 90,
                 .k_start = 5}},
    {.max_sms = 1, .options = {.kv_splits = 1}}};

static const igh_attention_case dropout_options[] = {
    {.options = {.dropout = 0.1, .seed = UINT64_MAX, .offset = UINT64_C(1) << 40}},
    {.options = {.dropout = 0.9, .seed = 3}, .rng = {-7, 1}, .operands = {[IGH_RNG] = GIVEN}},
    {.options = {.dropout = 1 - 0x1p-20}},
    {.options = {.dropout = 0.5, .batch_start = 70000, .head_start = 3}},
    {.options = {.dropout = 0.5, TOP_LEFT, .q_start = 32, .k_start = 4096}},
    {.options = {.dropout = 0.5, TOP_LEFT, .q_start = 7, .k_start = 8}},
    {.options = {.dropout = 0.5,
                 .mask = IG_MASK_CAUSAL,
                 TOP_LEFT,
                 .batch_start = LAST_START,
                 .head_start = LAST_START,
                 .q_start = LAST_START + 30,
                 .k_start = LAST_START}}};

/* The caps put all scores on the short path, some, or none, and then reach the tier's limits. */
static const igh_attention_case shaped_options[] = {
    {.options = {.softcap = 30}},
    {.options = {.softcap = 7, .mask = IG_MASK_CAUSAL}, .operands = {SINKS}},
    {.options = {.softcap = 0.5}},
    {.options = {.softcap = 1024, .scale = 0.125}},
    {.options = {.softcap = 0x1p-16, .scale = 0.125}},
    {.options = {.softcap = 1, .scale = 0x1p13}},
    {.operands = {[IGH_ALIBI] = GIVEN, SINKS}},
    {.seqlens_q = used_q,
     .seqlens_k = used_k,
     .operands = {[IGH_ALIBI] = {.present = true, .unit_axes = 1}}}};

static const igh_attention_case full_options[] = {
    {.options = {.softcap = 30, .scale = -2}},
    {.options = {.softcap = 1e30}},
    {.operands = {[IGH_MAX_LOGIT] = GIVEN}},
    {.options = {.mask = IG_MASK_WINDOW, TOP_LEFT, .window_left = 4, .k_start = 9},
     .operands = {[IGH_MAX_LOGIT] = GIVEN, [IGH_SINK] = {.present = true, .mean = 9}}},
    {.options = {TOP_LEFT, .q_start = 1000, .k_start = 990}, .operands = {[IGH_ALIBI] = GIVEN}},
    {.operands = {[IGH_BIAS] = GIVEN}},
    {.operands = {[IGH_BIAS] = {.present = true, .wide = true, .hidden = 0.97}}}};

/* Two sequences of grouped heads, with more than one tile of keys. */
static igh_attention_case sized(igh_attention_case c, const igt_variant *variant) {
  c.dtype = variant->dtype;
  c.dim = variant->dim;
  c.sequences = c.heads_q = 2;
  c.heads_k = 1;
  c.seq_q = 70;
  c.seq_k = 140;
  return c;
}

/* In each of the variant's tiers that has the options of `least`. */
static void check_from_tier(const igt_variant *variant, const igh_attention_case *options,
                            size_t count, ig_tier least) {
  IGT_EACH_TIER(tier) {
    bool serves = least == IG_TIER_plain || tier == least || tier == IG_TIER_full;
    if (!serves || igt_tier_serving(variant, IG_PASS_forward, tier) != tier) continue;
    for (size_t i = 0; i < count; i++) {
      igh_attention_case c = sized(options[i], variant);
      if (tier > igt_tier_serving(variant, IG_PASS_forward, least)) c = igt_in_tier(c, tier);
      igt_check(&c);
    }
  }
}

IGT_TEST(each_plain_option_in_each_tier) {
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_F32));
  IGT_EACH_VARIANT(variant) {
    check_from_tier(variant, plain_options, IGT_COUNT(plain_options), IG_TIER_plain);
  }
}

static void check_together(const igt_variant *variant, ig_tier tier) {
  static const int64_t long_starts[] = {0, 270, 270, 330};
  igh_attention_case c = igt_with_options(igt_case(variant, 333, 331), tier);
  c.heads_q = 2;
  c.sequences = 3;
  c.cu_seqlens_q = c.cu_seqlens_k = long_starts;
  c.options.mask = IG_MASK_CAUSAL;
  c.operands[IGH_BIAS].unit_axes = 1;
  c.operands[IGH_O].wide = c.accumulate = true;
  igt_check(&c);
}

IGT_TEST(each_other_option_and_all_together) {
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_BF16));
  IGT_EACH_VARIANT(variant) {
    check_from_tier(variant, shaped_options, IGT_COUNT(shaped_options), IG_TIER_shaped);
    check_from_tier(variant, dropout_options, IGT_COUNT(dropout_options), IG_TIER_dropout);
    check_from_tier(variant, full_options, IGT_COUNT(full_options), IG_TIER_full);
    IGT_EACH_TIER(tier) { check_together(variant, tier); }
  }
}

static void check_bias(const igt_variant *variant, unsigned unit_axes, unsigned kind) {
  static const igh_attention_case kinds[] = {
      {.operands = {[IGH_D_BIAS] = GIVEN}},
      {.options = {.mask = IG_MASK_CAUSAL, .dropout = 0.3, .softcap = 3},
       .operands = {[IGH_BIAS] = {.wide = true, .hidden = 0.3}, [IGH_D_BIAS] = WIDE}},
      {.seqlens_q = used_q,
       .seqlens_k = used_k,
       .accumulate = true,
       .operands = {[IGH_D_BIAS] = WIDE}},
      {.cu_seqlens_q = starts_q,
       .cu_seqlens_k = starts_k,
       .options = {.mask = IG_MASK_WINDOW, .window_left = 9, .max_seqlen_k = 129},
       .operands = {[IGH_BIAS] = WIDE, [IGH_D_BIAS] = GIVEN}}};
  igh_attention_case c = sized(kinds[kind], variant);
  c.operands[IGH_BIAS].present = true;
  c.operands[IGH_BIAS].unit_axes = unit_axes;
  igt_check(&c);
}

IGT_TEST(a_bias_and_its_gradient_with_every_broadcast) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F16));
  IGT_EACH_VARIANT(variant) {
    for (unsigned unit_axes = 0; unit_axes < 8; unit_axes++) {
      for (unsigned kind = 0; kind < 4; kind++) check_bias(variant, unit_axes, kind);
    }
  }
}
