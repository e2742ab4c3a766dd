/* A sequence keeps its bits in any batch, and a head's sink gradient beside any heads. */
#include <string.h>

#include "tests/attention/support.h"

enum { SEQUENCES = 4, MOST_QUERIES = 140, MOST_KEYS = 270 };

static void expect_same_sequences(const igh_attention_case *part, const igh_attention *whole) {
  igh_attention *run = igt_run(part);
  igt_expect_same_sequences(run, whole);
  if (part->sequences == whole->c.sequences && part->cu_seqlens_q) {
    igh_text report = {0};
    const float *all = whole->tensors[IGH_D_SINK].host;
    const igh_tensor *d_sink = &run->tensors[IGH_D_SINK];
    const void *own = all + part->options.head_start;
    igt_expect(!memcmp(d_sink->host, own, igh_tensor_bytes(d_sink)), run,
               "d_sink depends on other heads", &report);
  }
  igh_attention_free(run);
}

static void check_batch(const igt_variant *variant, ig_tier tier) {
  static const int64_t starts_q[SEQUENCES + 1] = {0, 3, 3, 143, 160};
  static const int64_t starts_k[SEQUENCES + 1] = {0, 130, 131, 401, 420};
  igh_attention_case c = igt_with_options(igt_case(variant, 160, 420), tier);
  c.sequences = SEQUENCES;
  c.heads_q = 4;
  c.heads_k = 2;
  c.cu_seqlens_q = starts_q;
  c.cu_seqlens_k = starts_k;
  c.options.max_seqlen_q = MOST_QUERIES;
  c.options.max_seqlen_k = MOST_KEYS;
  c.options.mask = (ig_mask)(igt_tier_in_turn(variant, tier) % (IG_MASK_WINDOW + 1));
  c.options.window_left = c.options.mask == IG_MASK_WINDOW ? 70 : 0;
  c.operands[IGH_D_BIAS].present = false;
  igh_attention *whole = igt_run(&c);
  igh_attention_free(igt_run_alone(whole, 0, 0));
  igh_attention_free(igt_run_alone(whole, 2, 1));

  /* The last KV head, first with all the sequences, and then with the last two, moved up. */
  c.heads_q = c.options.head_start = 2;
  c.heads_k = c.first_head_k = 1;
  expect_same_sequences(&c, whole);
  c.sequences = c.first_sequence = c.options.batch_start = 2;
  c.cu_seqlens_q = (const int64_t[]){0, 140, 157};
  c.cu_seqlens_k = (const int64_t[]){1, 271, 290};
  c.seq_q = 157;
  c.seq_k = 290;
  expect_same_sequences(&c, whole);
  igh_attention_free(whole);
}

static void check_wide_group(const igt_variant *variant) {
  igh_attention_case c = igt_case(variant, 2, 130);
  c.sequences = c.heads_k = 2;
  c.heads_q = 32;
  igh_attention *whole = igt_run(&c);
  igt_check_last_alone(whole);
  igh_attention_free(whole);
}

IGT_TEST(a_sequence_keeps_its_bits_in_any_batch) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F16));
  IGT_EACH_VARIANT(variant) {
    check_wide_group(variant);
    IGT_EACH_TIER(tier) { check_batch(variant, tier); }
  }
}
