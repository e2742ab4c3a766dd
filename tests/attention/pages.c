/* A paged cache, in both passes. Its pages are shuffled, its unused rows hold NaN, and the entries
 * that are not in use hold garbage. */
#include <math.h>
#include <string.h>

#include "tests/attention/values.h"

typedef enum { ROWS_FIRST, HEADS_FIRST, V_AFTER_K_HEADS, V_AFTER_K_COLUMNS, LAYOUTS } layout;

static igh_attention_case paged(igh_attention_case c, int64_t page_rows, layout how) {
  c.pages = (igh_paging){.rows = page_rows, .spare = 1, .seed = (uint64_t)page_rows};
  c.operands[IGH_PAGE_TABLE].wide = how % 2;
  if (how == V_AFTER_K_HEADS) c.inputs = c.gradients = IGH_PACKED_KV;
  if (how == V_AFTER_K_COLUMNS) c.inputs = c.gradients = IGH_V_AFTER_K;
  if (how != HEADS_FIRST) return c;
  c.operands[IGH_K].layout = c.operands[IGH_V].layout = (igh_layout){.order = {0, 2, 1, 3}};
  c.operands[IGH_DK].layout = c.operands[IGH_DV].layout = c.operands[IGH_K].layout;
  return c;
}

static void expect_bits_of(const igh_attention *padded, const igh_attention_case *c) {
  igh_attention *run = igt_run(c);
  igh_text report = {0};
  igt_expect(igh_attention_same_sequences(run, padded, &report), run, "paging changed bits",
             &report);
  igt_expect(!strstr(run->kernels[IGH_FORWARD], "copy"), run, "the cache was copied", &report);
  igh_attention_free(run);
}

static const int64_t page_sizes[] = {16, 1, 48, 7, 256, 64};

/* A prefill, a decode and an empty sequence, in one call. It tries `count` sizes of page. */
static void check_mixed(igh_attention_case c, size_t first, size_t count) {
  const int64_t used_q[] = {c.seq_q, 1, 0};
  const int64_t starts_q[] = {0, c.seq_q, c.seq_q + 1, c.seq_q + 1};
  const int64_t used_k[] = {c.seq_k - 20, c.seq_k, 3};
  c.sequences = 3;
  c.seqlens_q = used_q;
  c.seqlens_k = used_k;
  c.options.mask = IG_MASK_CAUSAL;
  igh_attention *padded = igt_run(&c);
  for (size_t i = first; i < first + count; i++) {
    igh_attention_case own = paged(c, page_sizes[i % IGT_COUNT(page_sizes)], (layout)(i % LAYOUTS));
    if (i % 3) {
      own.cu_seqlens_q = starts_q;
      own.seq_q = starts_q[3];
    }
    expect_bits_of(padded, &own);
  }
  igh_attention_free(padded);
}

IGT_TEST(paging_changes_no_bit) {
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_BF16));
  size_t turn = 0;
  IGT_EACH_VARIANT(variant) { check_mixed(igt_case(variant, 70, 120), turn++, 1); }
  IGT_EACH_TIER(tier) {
    check_mixed(igt_with_options(igt_bf16_case(64, tier % 2 ? 3 : 70, 140), tier), turn++, 1);
  }
}

IGT_LARGE_TEST(paging_changes_no_bit_in_each_variant_and_tier) {
  igt_set_walk(IGT_ALL_ROWS);
  IGT_EACH_VARIANT(variant) {
    IGT_EACH_TIER(tier) {
      igh_attention_case c = igt_with_options(igt_case(variant, tier % 2 ? 5 : 200, 2200), tier);
      c.heads_q = 4;
      c.heads_k = 2;
      check_mixed(c, 2 * (size_t)tier, tier == IG_TIER_plain ? IGT_COUNT(page_sizes) : 2);
    }
  }
}

/* Three responses follow one prompt, which ends inside a page for the last of them. */
static void check_shared_prompt(igh_attention_case c, bool accumulate) {
  const int64_t used_k[] = {c.seq_k, c.seq_k - 7, c.seq_k / 2 - 3};
  c = paged(c, 16, ROWS_FIRST);
  c.sequences = 3;
  c.seqlens_k = used_k;
  c.pages.shared_slots = c.seq_k / 2 / c.pages.rows;
  c.options.mask = IG_MASK_CAUSAL;
  c.accumulate = accumulate;
  igh_attention *run = igt_run(&c);
  igt_expect_accurate(run);
  c.max_sms = 1;
  c.dirt = IGH_DIRT_RANDOM;
  igt_check_same(&c, run);
  igh_attention_free(run);
}

IGT_TEST(a_shared_page_gets_the_sum_of_its_sequences) {
  check_shared_prompt(igt_bf16_case(64, 20, 96), false);
  check_shared_prompt(igt_bf16_case(40, 20, 96), true);
}

IGT_LARGE_TEST(a_shared_page_gets_the_sum_of_its_sequences_in_each_variant) {
  igt_set_walk(IGT_ALL_ROWS);
  IGT_EACH_VARIANT(variant) {
    check_shared_prompt(igt_case(variant, 150, 640), variant->dtype == IG_F16);
  }
  igh_attention_case latent = igt_bf16_case(576, 150, 640);
  latent.dim_v = 512;
  check_shared_prompt(latent, false);
}

/* Key 0 and the keys from 100 on are in sight. After the pad, slots 1 and 7 to 9 hold them. */
IGT_TEST(a_bad_page_counts_only_if_it_is_in_use) {
  static const struct {
    int64_t slot, page;
    bool in_use;
  } entries[] = {{0, -1, false}, {1, -1, true}, {2, 21, false},
                 {6, -1, false}, {7, 21, true}, {9, INT64_C(1) << 32, true}};
  static const int64_t pads[] = {20, 20};
  static const int64_t used_k[] = {135, 140};
  for (size_t i = 0; i < IGT_COUNT(entries); i++) {
    igh_attention_case c = paged(igt_bf16_case(64, i % 2 ? 1 : 30, 160), 16, ROWS_FIRST);
    c.sequences = 2;
    c.seqlens_k = used_k;
    c.left_pad_k = pads;
    c.options =
        (ig_attention){.mask = IG_MASK_WINDOW, .window_left = 35 - c.seq_q, .sink_tokens = 1};
    c.operands[IGH_SINK].present = i % 3 == 1;
    c.operands[IGH_PAGE_TABLE].wide = entries[i].page > INT32_MAX;
    c.pages.bad_entry = entries[i].slot;
    c.pages.bad_page = entries[i].page;
    igh_attention *run = igt_run(&c);
    cr_expect_eq(igh_tensor_get(&run->faults, 0), entries[i].in_use ? IG_FAULT_BAD_ID : 0);
    if (entries[i].in_use) igt_expect_masked_rows(run, 0, c.seq_q);
    igt_expect_accurate(run);
    igh_attention_free(run);
  }
}

IGT_TEST(without_heads_no_page_is_in_use) {
  static const int64_t used_k[] = {20};
  igh_attention_case c = paged(igt_bf16_case(64, 3, 32), 16, ROWS_FIRST);
  c.heads_q = 0;
  c.seqlens_k = used_k;
  c.pages.bad_page = -1;
  const ig_backend backends[] = {igt_backend(), IG_CPU};
  for (size_t i = 0; i < IGT_COUNT(backends); i++) {
    igh_attention *run = igh_attention_new(backends[i], &c);
    igh_text report = {0};
    cr_expect(igh_attention_run(run, &report), "%s", report.data);
    cr_expect_eq(igh_tensor_get(&run->faults, 0), 0);
    igh_attention_free(run);
  }
}

static void call_both(igh_attention *run) {
  igt_call(run, IGH_FORWARD);
  igt_call(run, IGH_BACKWARD);
}

/* Each replay has other lengths and another table, and the last has a bad page. */
static void check_replays(igh_attention_case c) {
  const int64_t rows = c.seq_q;
  const int64_t starts_q[][4] = {
      {0, 1, 2, 3}, {0, rows - 2, rows - 1, rows}, {0, 0, 1, rows}, {0, 1, 2, 3}};
  const int64_t used_k[][3] = {{9, 1, 300}, {c.seq_k, 2049, 17}, {0, c.seq_k, 2048}, {40, 4097, 5}};
  const igh_memory *memory = igh_memory_of(igt_backend());
  c.sequences = 3;
  c.heads_q = 4;
  c.cu_seqlens_q = starts_q[0];
  c.seqlens_k = used_k[0];
  c.options.mask = IG_MASK_CAUSAL;
  igh_attention *run = igt_run(&c);
  void *stream = run->context.stream = memory->stream_new();
  void *graph = NULL;
  if (memory->capture_begin) {
    memory->capture_begin(stream);
    call_both(run);
    graph = memory->capture_end(stream);
  }
  for (size_t replay = 1; replay < IGT_COUNT(used_k); replay++) {
    run->c.cu_seqlens_q = starts_q[replay];
    run->c.seqlens_k = used_k[replay];
    run->c.pages.seed = run->c.data_seed = replay;
    run->c.pages.bad_page = replay + 1 == IGT_COUNT(used_k) ? -1 : 0;
    igt_refill(run);
    if (graph) memory->graph_launch(graph, stream);
    if (!graph) call_both(run);
    igt_wait(run);
    igt_collect(run);
    igt_check_same(&run->c, run);
  }
  if (graph) memory->graph_free(graph);
  memory->stream_free(stream);
  igh_attention_free(run);
}

IGT_LARGE_TEST(a_graph_replays_with_a_new_page_table_and_lengths) {
  igt_set_walk(IGT_ALL_ROWS);
  IGT_EACH_VARIANT(variant) {
    check_replays(paged(igt_case(variant, 4, 4200), 16, ROWS_FIRST));
    check_replays(paged(igt_case(variant, 200, 4200), 24, HEADS_FIRST));
  }
}

/* Every entry of the table is the same word, so it takes no memory. */
IGT_TEST(a_sequence_may_lie_at_the_end_of_the_widest_table) {
  enum { KEYS = 4, WIDTH = INT32_MAX - 255 };
  static const int64_t used_k[] = {KEYS};
  static const int64_t pads[] = {0};
  igh_attention_case c = igt_bf16_case(64, 1, KEYS);
  c.forward_only = true;
  c.seqlens_k = used_k;
  c.left_pad_k = pads;
  c.pages.rows = 1;
  c.options.max_seqlen_k = KEYS;
  igh_attention *runs[2];
  for (int i = 0; i < 2; i++) {
    igh_attention *run = runs[i] = igh_attention_new(igt_backend(), &c);
    run->attention.page_table.shape[1] = WIDTH;
    run->attention.page_table.strides[1] = 0;
    igh_tensor_set(&run->tensors[IGH_LEFT_PAD_K], 0, i * (WIDTH - KEYS));
    igh_tensor_upload(&run->tensors[IGH_LEFT_PAD_K]);
    igt_finish(run);
  }
  igt_expect_same_bits(runs[1], runs[0]);
  cr_expect(isfinite(igh_tensor_get(&runs[1]->tensors[IGH_LSE], 0)), "it saw no key");
  for (int i = 0; i < 2; i++) igh_attention_free(runs[i]);
}
