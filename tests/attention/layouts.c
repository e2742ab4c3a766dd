/* Strides and alignment change no bit, and no stride is assumed. */
#include "support/element.h"
#include "tests/attention/support.h"

/* Every operand takes each of these in turn, beside operands that have the others. */
static const igh_layout odd_layouts[] = {{.order = {0, 2, 1, 3}},
                                         {.misalign = 1},
                                         {.pad = {0, 3, 0, 0}, .misalign = 2},
                                         {.pad = {24, 8, 16, 0}, .misalign = 8},
                                         {.flip = 15},
                                         {.pad = {1, 0, 1, 1}, .misalign = 3},
                                         {.order = {3, 2, 1, 0}},
                                         {.order = {1, 2, 0, 3}, .flip = 2}};

static igh_attention_case small_case(const igt_variant *variant, ig_tier tier) {
  static const int64_t used[] = {130, 70};
  igh_attention_case c = igt_with_options(igt_case(variant, 19, 130), tier);
  c.sequences = c.heads_q = c.heads_k = 2;
  c.seqlens_k = tier == IG_TIER_plain ? NULL : used;
  c.operands[IGH_RNG].present = tier != IG_TIER_plain;
  c.rng[0] = 1;
  c.rng[1] = 2;
  return c;
}

static void check_odd_layouts(const igt_variant *variant, ig_tier tier) {
  igh_attention_case c = small_case(variant, tier);
  igh_attention *want = igt_run(&c);
  for (size_t turn = 0; turn < IGT_COUNT(odd_layouts); turn++) {
    for (size_t operand = 0; operand < IGH_OPERANDS; operand++) {
      c.operands[operand].layout = odd_layouts[(turn + operand) % IGT_COUNT(odd_layouts)];
    }
    igt_check_same(&c, want);
  }
  igh_attention_free(want);
}

/* Several tiles of queries, so that each store path sees a sum of splits. */
static void check_usual_layouts(const igt_variant *variant) {
  igh_attention_case c = igt_case(variant, 200, 200);
  c.heads_q = 2;
  c.options.mask = IG_MASK_CAUSAL;
  igh_attention *want = igt_run(&c);
  c.inputs = c.gradients = IGH_PACKED_QKV;
  igt_check_same(&c, want);
  c.inputs = c.gradients = IGH_PACKED_KV;
  for (int operand = IGH_Q; operand < IGH_OPERANDS; operand++) {
    c.operands[operand].layout = odd_layouts[0];
  }
  igt_check_same(&c, want);
  c.inputs = c.gradients = IGH_SEPARATE;
  for (int i = 0; i < 3; i++) {
    igh_layout unaligned = {.pad = {0, 3, 0, 0}, .misalign = i + 1};
    c.operands[IGH_Q + i].layout = c.operands[IGH_DQ + i].layout = unaligned;
  }
  igt_check_same(&c, want);
  igt_expect_accurate(want);
  igh_attention_free(want);
}

IGT_TEST(strides_and_alignment_change_no_bit) {
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_F16));
  IGT_EACH_VARIANT(variant) {
    check_usual_layouts(variant);
    IGT_EACH_TIER(tier) { check_odd_layouts(variant, tier); }
  }
}

static void check_zero_strides(const igt_variant *variant) {
  static const igh_operand inputs[] = {IGH_Q, IGH_K, IGH_V, IGH_D_O};
  static const igh_operand others[] = {IGH_SEQLENS_Q, IGH_RNG,   IGH_SINK,
                                       IGH_BIAS,      IGH_ALIBI, IGH_D_LSE};
  igh_attention_case base = igt_case(variant, 32, 32);
  base.sequences = 2;
  base.heads_q = 4;
  for (size_t turn = 0; turn < 4; turn++) {
    igh_attention_case c = igt_with_options(base, IG_TIER_full);
    c.heads_k = 2;
    c.seqlens_q = (const int64_t[]){32, 32};
    c.operands[IGH_RNG].present = true;
    c.rng[0] = 5;
    for (size_t i = 0; i < IGT_COUNT(others); i++) {
      c.operands[others[i]].layout.broadcast = 1U << (turn + i) % 4;
    }
    igt_check(&c);
    c = base;
    c.heads_k = 2;
    for (size_t i = 0; i < IGT_COUNT(inputs); i++) {
      c.operands[inputs[i]].layout.broadcast = 1U << (turn + i) % 4;
    }
    igt_check(&c);
  }
  base.operands[IGH_D_O].layout = odd_layouts[0];
  igt_check(&base);
  base.operands[IGH_D_O] = (igh_operand_case){.mean = 1, .layout.broadcast = 15};
  igt_check(&base);
}

IGT_TEST(inputs_shared_through_zero_strides) {
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_BF16));
  IGT_EACH_VARIANT(variant) { check_zero_strides(variant); }
}

static void stretch(igh_attention_case *c, igh_operand operand, int axis, bool flip) {
  ig_tensor shape = igh_operand_shape(c, operand);
  if (axis >= shape.ndim) return;
  c->operands[operand].layout =
      (igh_layout){.far_axis = axis,
                   .far_bytes = (int64_t)igh_dtype_bytes(shape.dtype) << 30,
                   .flip = flip << axis};
}

/* Fenced memory maps only the elements, so the simulator can run these too. */
IGT_TEST(strides_of_2_to_the_30_elements) {
  igt_set_walk(IGT_WIDE_ROWS_TOO(IG_F16, IG_F32));
  static const int64_t starts[] = {0, 2, 4};
  static const igh_operand inputs[] = {IGH_Q, IGH_K, IGH_V, IGH_D_O};
  igh_fence_device();
  IGT_EACH_VARIANT(variant) {
    for (size_t i = 0; i < IGT_COUNT(inputs); i++) {
      igh_attention_case c = igt_case(variant, 4, 4);
      c.sequences = 2;
      c.cu_seqlens_q = c.cu_seqlens_k = starts;
      stretch(&c, inputs[i], 1, false);
      igt_check(&c);
    }
    /* Then every tensor at once, along each axis. */
    for (int axis = 0; axis < 4; axis++) {
      igh_attention_case c = igt_with_options(igt_case(variant, 4, 4), IG_TIER_full);
      c.sequences = c.heads_q = c.heads_k = 4;
      if (axis == 3) c.dim = 4;
      for (int operand = IGH_FIRST_DATA; operand < IGH_OPERANDS; operand++) {
        stretch(&c, operand, axis, axis != 3 && igt_tier_in_turn(variant, axis) == IG_TIER_full);
      }
      igt_check(&c);
    }
  }
}
