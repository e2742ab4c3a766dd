/* Top-k attention is accurate for any slots, ids, groups, options and storage. */
#include <string.h>

#include "tests/attention/top_k_cases.h"

static void check_with_each_head(size_t count, igh_attention_case (*make)(igt_head, size_t)) {
  for (size_t i = 0; i < count * igt_top_k_heads(); i++) {
    const igh_attention_case c = make(igt_top_k_head(i / count), i % count);
    igt_check(&c);
  }
}

IGT_TEST(every_kernel_of_top_k) {
  for (size_t i = 0; i < 2 * igt_top_k_heads(); i++) {
    igh_attention_case c = igt_top_k_case(igt_top_k_head(i / 2), 2, 3, IGT_TILE_SLOTS + 6);
    c.operands[IGH_DK].wide = i % 2;
    igh_attention *run = igt_run(&c);
    igt_expect_accurate(run);
    igh_text name = {0};
    igh_say(&name, "fitted to %d/512", (int)c.dim);
    const bool is_fitted = igt_is_hopper() && c.dim_v == 512 && c.dtype != IG_F32;
    for (igh_pass pass = IGH_FORWARD; pass < IGH_PASSES; pass++) {
      igt_expect((strstr(run->kernels[pass], name.data) != NULL) == is_fitted, run, "wrong kernels",
                 &name);
    }
    igh_attention_free(run);
  }
}

static const int64_t slot_counts[] = {0, 1, 63, 64, 65, 200, IGT_SEGMENT_SLOTS + 1};

static igh_attention_case with_slots(igt_head head, size_t index) {
  const int64_t slots = slot_counts[index];
  igh_attention_case c = igt_top_k_case(head, slots > IGT_SEGMENT_SLOTS ? 1 : 2, 2, slots);
  c.operands[IGH_SINK].present = c.operands[IGH_D_SINK].present = index % 2 == 0;
  return c;
}

IGT_TEST(top_k_takes_any_count_of_slots) {
  check_with_each_head(IGT_COUNT(slot_counts), with_slots);
}

static const int64_t groups[] = {1, 5, 16, 64, 65, 128, 129, 200};

static igh_attention_case with_group(igt_head head, size_t index) {
  igh_attention_case c = igt_top_k_case(head, 2, groups[index], 20);
  c.heads_k = groups[index] < 64 ? 2 : 1;
  c.heads_q *= c.heads_k;
  c.operands[IGH_SINK].present = c.operands[IGH_D_SINK].present = index % 2 == 0;
  return c;
}

IGT_TEST(top_k_takes_any_group) { check_with_each_head(IGT_COUNT(groups), with_group); }

static const igh_top_k id_kinds[] = {{IGH_DISTINCT_IDS},
                                     {IGH_LATEST_IDS, .has_tails = true},
                                     {IGH_ONE_ID},
                                     {IGH_ANY_IDS, .empty = 0.5, .empty_rows = 0.4},
                                     {IGH_ANY_IDS, .empty = 0.98},
                                     {IGH_ANY_IDS, .empty = 0.2, .bad = 0.2},
                                     {IGH_ANY_IDS, .bad = 0.3},
                                     {IGH_ANY_IDS, .empty_rows = 1}};

static igh_attention_case with_ids(igt_head head, size_t index) {
  igh_attention_case c = igt_top_k_case(head, 3, 2, 0);
  c.top_k = id_kinds[index];
  c.top_k.slots = IGT_TILE_SLOTS + 6;
  c.operands[IGH_KEY_IDS].wide = index % 2;
  return c;
}

IGT_TEST(top_k_takes_repeated_negative_and_bad_ids) {
  check_with_each_head(IGT_COUNT(id_kinds), with_ids);
}

typedef enum {
  EXTRA_OUTPUTS,
  SOFTCAP_AND_NEGATIVE_SCALE,
  CAUSAL,
  WINDOW,
  LARGE_LOGITS,
  LARGE_LOGITS_WITH_LSE_LOW,
  F32_OUTPUTS,
  ACCUMULATE,
  DV_APART,
  NO_LSE,
  OPTION_KINDS
} option_kind;

static igh_attention_case with_option(igt_head head, size_t index) {
  igh_attention_case c = igt_top_k_case(head, 2, 3, IGT_TILE_SLOTS + 6);
  igh_operand_case *o = c.operands;
  switch ((option_kind)index) {
    case EXTRA_OUTPUTS:
      o[IGH_SINK].present = o[IGH_D_SINK].present = o[IGH_D_LSE].present = true;
      o[IGH_MAX_LOGIT].present = o[IGH_LSE_LOW].present = true;
      break;
    case SOFTCAP_AND_NEGATIVE_SCALE:
      c.options = (ig_attention){.softcap = 2, .scale = -0.2};
      o[IGH_MAX_LOGIT].present = true;
      break;
    case CAUSAL:
      c.options = (ig_attention){.mask = IG_MASK_CAUSAL, .align = IG_ALIGN_TOP_LEFT, .q_start = 9};
      break;
    case WINDOW:
      c.options = (ig_attention){.mask = IG_MASK_WINDOW, .window_left = 9, .sink_tokens = 2};
      break;
    case LARGE_LOGITS:
    case LARGE_LOGITS_WITH_LSE_LOW:
      o[IGH_Q].spread = 4000;
      o[IGH_LSE_LOW].present = index == LARGE_LOGITS_WITH_LSE_LOW;
      break;
    case F32_OUTPUTS:
      o[IGH_O].wide = o[IGH_DQ].wide = o[IGH_DK].wide = o[IGH_DV].wide = true;
      break;
    case ACCUMULATE:
      c.accumulate = o[IGH_SINK].present = o[IGH_D_SINK].present = true;
      break;
    case DV_APART:
      c.sums_dv = false;
      o[IGH_DV].wide = true;
      break;
    default:
      c.forward_only = c.no_lse = true;
  }
  return c;
}

IGT_TEST(top_k_takes_each_option) { check_with_each_head(OPTION_KINDS, with_option); }

typedef enum {
  PADDED,
  PACKED,
  PAGED,
  SHARED_PAGES,
  BAD_PAGE,
  BAD_LENGTH,
  NO_KEYS,
  STORAGE_KINDS
} storage_kind;

static igh_attention_case with_storage(igt_head head, size_t index) {
  static const int64_t queries[] = {2, 1};
  static const int64_t keys[] = {33, 9};
  static const int64_t bad_keys[] = {33, 41};
  static const int64_t pads[] = {0, 1};
  static const int64_t starts_q[] = {0, 2, 4};
  static const int64_t starts_k[] = {1, 34, 44};
  igh_attention_case c = igt_top_k_case(head, 2, 2, 20);
  c.sequences = 2;
  c.options.mask = IG_MASK_CAUSAL;
  c.seqlens_q = queries;
  c.seqlens_k = index == BAD_LENGTH ? bad_keys : keys;
  c.left_pad_q = c.left_pad_k = pads;
  c.accumulate = index == SHARED_PAGES;
  if (index == PACKED || index == PAGED) c.cu_seqlens_q = starts_q, c.seq_q = 5;
  if (index == PACKED) c.cu_seqlens_k = starts_k, c.seq_k = 46;
  if (index >= PAGED && index <= BAD_PAGE) c.pages = (igh_paging){.rows = 7, .spare = 1, .seed = 3};
  if (index == SHARED_PAGES) c.pages.shared_slots = 1;
  if (index == BAD_PAGE) c.pages.bad_page = INT32_MAX;
  if (index == NO_KEYS) {
    c.seqlens_k = c.left_pad_k = NULL;
    c.seq_k = 0;
    c.top_k.bad = 0.5;
  }
  return c;
}

IGT_TEST(top_k_takes_padded_packed_and_paged_sequences) {
  check_with_each_head(STORAGE_KINDS, with_storage);
}

/* Every slot's share is the same, so they would all round alike. */
IGT_TEST(an_f32_dv_of_top_k_shows_no_rounding_of_its_shares) {
  igh_attention_case c = igt_top_k_case((igt_head){IG_BF16, 128, 128}, 2, 6, 51);
  c.seq_k = 3;
  c.data_seed = 41;
  c.top_k.ids = IGH_ONE_ID;
  c.operands[IGH_DV].wide = true;
  igt_check(&c);
}

/* With dO of one sign, a sum in the gradient's own type would soon stop growing. */
static void check_hot_key(igh_attention_case c) {
  c.top_k.has_hot_key = true;
  c.operands[IGH_D_O].mean = 1;
  c.operands[IGH_D_O].spread = 0.1;
  igt_check(&c);
}

IGT_TEST(a_key_that_every_query_names_is_summed_accurately) {
  if (igt_backend() == IG_CUDA) {
    igh_attention_case c = igt_top_k_case(igt_top_k_head(0), 2, 1, 5 * (int64_t)IGT_TILE_SLOTS);
    c.seq_k = 1;
    check_hot_key(c);
  } else {
    check_hot_key(igt_top_k_case((igt_head){IG_BF16, 8, 8}, IGT_BLOCK_QUERIES + 9, 1, 2));
  }
}

IGT_LARGE_TEST(a_key_that_every_query_of_a_long_sequence_names_is_summed_accurately) {
  for (size_t i = 0; i < igt_top_k_heads(); i++) {
    igh_attention_case c = igt_top_k_case(igt_top_k_head(i), 8200, 2, 4);
    c.seq_k = 500;
    check_hot_key(c);
  }
}

IGT_LARGE_TEST(top_k_is_accurate_at_a_models_sizes) {
  for (size_t i = 0; i < igt_top_k_heads(); i++) {
    const bool is_long = i % 2;
    igh_attention_case c = igt_top_k_case(igt_top_k_head(i), is_long ? 3 : 6, is_long ? 64 : 128,
                                          is_long ? 2 * IGT_SEGMENT_SLOTS + 70 : IGT_SEGMENT_SLOTS);
    c.seq_k = 5000;
    c.top_k.ids = IGH_DISTINCT_IDS;
    c.options.mask = IG_MASK_CAUSAL;
    c.operands[IGH_SINK].present = c.operands[IGH_D_SINK].present = true;
    igt_check(&c);
    /* Each block serves many queries in turn. */
    c = igt_top_k_case(igt_top_k_head(i), 600, 8, 130);
    c.seq_k = 600;
    c.top_k.ids = is_long ? IGH_LATEST_IDS : IGH_DISTINCT_IDS;
    c.top_k.follows_mask = true;
    c.options.mask = IG_MASK_CAUSAL;
    igt_check(&c);
  }
}
