/* In a dense call whose V is the first columns of K, a dv that is that view of dk gets the sum. */
#include "tests/attention/top_k_cases.h"

static void check_summed(igh_attention_case c, size_t turn) {
  static const int64_t keys[] = {70, 33};
  c = igt_with_summed_dv(c);
  c.sequences = c.heads_q = 2;
  c.seqlens_k = keys;
  c.has_ones = true;
  c.options.mask = IG_MASK_CAUSAL;
  c.accumulate = turn % 2;
  c.operands[IGH_DK].wide = turn % 3 == 2;
  igh_attention *padded = igt_run(&c);
  igt_expect_accurate(padded);
  c.pages = (igh_paging){.rows = 16, .spare = 1};
  c.operands[IGH_DK].layout = (igh_layout){.pad = {0, 3}, .misalign = 1};
  igh_attention *paged = igt_run(&c);
  igt_expect_same_sequences(paged, padded);
  igh_attention_free(paged);
  igh_attention_free(padded);
  c.pages.shared_slots = 2;
  igt_check(&c);
}

IGT_TEST(a_dv_that_is_a_view_of_dk_gets_the_sum) {
  size_t turn = 0;
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F32));
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c = igt_case(variant, 9, 70);
    if (turn % 3 != 1) c.dim_v = c.dim - 8;
    check_summed(c, turn++);
  }
  igh_attention_case latent = igt_bf16_case(576, 2, 70);
  latent.dim_v = 512;
  check_summed(latent, 0);
}
