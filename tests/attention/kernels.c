/* A short tour of every attention kernel, for tools such as compute-sanitizer that slow them. */
#include <string.h>

#include "tests/attention/support.h"

static void check_tier(ig_tier tier, igh_attention_case c) {
  static const char *const suffixes[] = {"", " sparse", " shaped", " dropout", " full"};
  igh_attention *run = igt_run(&c);
  igt_expect_accurate(run);
  for (igh_pass pass = IGH_FORWARD; pass < IGH_PASSES && igt_backend() != IG_CPU; pass++) {
    const igt_variant *variant = igt_variant_for(&c, pass);
    ig_pass kernel_pass = pass == IGH_FORWARD ? IG_PASS_forward : IG_PASS_backward;
    igh_text name = {0};
    igh_say(&name, "%s%s", variant->name, suffixes[igt_tier_serving(variant, kernel_pass, tier)]);
    const char *found = strstr(run->kernels[pass], name.data);
    igt_expect(found && found[name.length] != ' ', run, "wrong tier", &name);
  }
  igh_attention_free(run);
}

/* Those that copy rows, read lengths, clear unused rows, convert sums and write the mask. */
static void check_small_kernels(void) {
  static const int64_t starts[] = {1, 4, 140};
  igh_attention_case c = igt_with_options(igt_bf16_case(20, 150, 150), IG_TIER_full);
  c.sequences = c.heads_q = 2;
  c.cu_seqlens_q = c.cu_seqlens_k = starts;
  c.operands[IGH_BIAS].unit_axes = 7;
  igh_attention *run = igt_run(&c);
  igt_expect_accurate(run);
  igh_tensor keep = igh_tensor_new(igt_backend(), ig_tensor4(NULL, IG_U8, 2, 2, 150, 150), NULL);
  cr_expect_eq(ig_attention_dropout_mask(&run->context, &run->attention, &keep.view), IG_OK);
  igt_wait(run);
  cr_expect(igh_tensor_download(&keep) && !memchr(keep.host, IGH_POISON, (size_t)keep.count));
  igh_tensor_free(&keep);
  igh_attention_free(run);

  /* More causal tiles than multiprocessors are drawn by ticket. */
  c = igt_bf16_case(64, 130, 130);
  c.options.mask = IG_MASK_CAUSAL;
  c.max_sms = 1;
  igt_check(&c);
}

/* IG_CUDA hands these to the wide or the portable kernels, which igt_call checks. */
static void check_hand_over(void) {
  igh_attention_case c = igt_bf16_case(129, 9, 9);
  igt_check(&c);
  c.dim = 8;
  c.dim_v = 512;
  igt_check(&c);
  c.dim_v = 0;
  c.dtype = IG_F32;
  igt_check(&c);
}

IGT_TEST(every_kernel) {
  igt_set_walk(IGT_ALL_ROWS);
  IGT_EACH_VARIANT(variant) {
    IGT_EACH_TIER(tier) { check_tier(tier, igt_with_options(igt_case(variant, 33, 133), tier)); }
    /* The tallest forward tile. */
    igh_attention_case tall = igt_case(variant, 2 * variant->forward_rows + 1, 9);
    tall.max_sms = 2;
    check_tier(IG_TIER_plain, tall);
    /* The forward by cells. */
    check_tier(IG_TIER_sparse, igt_with_blocks(igt_case(variant, 70, 133), 64, 64, 0.4));
  }
  check_small_kernels();
  check_hand_over();
}
