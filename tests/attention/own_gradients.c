/* A sequence's gradients follow from that sequence alone: not from max_seqlen, its neighbours, its
 * padding or its pages. */
#include <string.h>

#include "support/element.h"
#include "tests/attention/support.h"

/* Runs one sequence of `whole` in a call without lengths, and expects the same bits. */
static void expect_same_alone(const igh_attention *whole, int64_t sequence) {
  igh_attention_case c = whole->c;
  c.cu_seqlens_q = c.cu_seqlens_k = c.seqlens_q = c.seqlens_k = NULL;
  c.options.max_seqlen_q = c.options.max_seqlen_k = 0;
  c.seq_q = whole->queries.spans[sequence].count;
  c.seq_k = whole->keys.spans[sequence].count;
  c.sequences = 1;
  c.first_sequence = c.options.batch_start = sequence;
  igh_attention *alone = igt_run(&c);
  igt_expect_same_sequences(alone, whole);
  igh_attention_free(alone);
}

/* Rounding to 16 bits would hide most changes of order. */
static igh_attention_case with_f32_gradients(igh_attention_case c) {
  c.operands[IGH_DQ].wide = c.operands[IGH_DK].wide = c.operands[IGH_DV].wide = true;
  return c;
}

/* On sm90 a group of 32 heads has one part up to 4 tiles of queries, and two up to 8. The rows of
 * this batch would give it four. */
Test(sm90, a_group_is_cut_by_its_own_sequence) {
  const int64_t tile = 64;
  igh_attention_case c = igt_bf16_case(72, 9 * tile, 70);
  c.sequences = 2;
  c.heads_q = 32;
  c.cu_seqlens_q = (const int64_t[]){0, 20, 21 + 4 * tile};
  c.cu_seqlens_k = (const int64_t[]){0, 30, 70};
  c.operands[IGH_DK].wide = true;
  igh_attention *whole = igt_run(&c);
  igt_expect_accurate(whole);
  expect_same_alone(whole, 0);
  expect_same_alone(whole, 1);
  igh_attention_free(whole);
}

IGT_TEST(gradients_do_not_follow_the_padded_axes) {
  igt_set_walk(IGT_USUAL_ROWS(IG_F16, IG_BF16));
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c = with_f32_gradients(igt_case(variant, 2100, 300));
    c.heads_q = 8;
    c.seqlens_q = (const int64_t[]){33};
    c.seqlens_k = (const int64_t[]){40};
    c.options.mask = IG_MASK_CAUSAL;
    c.dim -= 56; /* the padding is cheaper to fill */
    c.dim_v = 8;
    igh_attention *whole = igt_run(&c);
    expect_same_alone(whole, 0);
    igh_attention_free(whole);
  }
}

/* Only blocks past the end of the short sequence are visible. They lie in its one tile, which is
 * then visited, and skipped when the sequence is alone. */
IGT_TEST(a_skipped_tile_gives_the_zeros_of_a_visited_one) {
  igh_attention *runs[2];
  for (int i = 0; i < 2; i++) {
    igh_attention_case c = igt_with_blocks(igt_bf16_case(16, 20 << i, 20), 20, 20, 0);
    c.seqlens_q = (const int64_t[]){20};
    c.options.scale = -0.25;
    runs[i] = igh_attention_new(igt_backend(), &c);
    igh_tensor_set(&runs[i]->tensors[IGH_BLOCK_MASK], 0, 0);
    igh_tensor_upload(&runs[i]->tensors[IGH_BLOCK_MASK]);
    igt_finish(runs[i]);
  }
  igt_expect_same_sequences(runs[0], runs[1]);
  for (int i = 0; i < 2; i++) igh_attention_free(runs[i]);
}

static void expect_same_operand(const igh_attention *got, const igh_attention *want,
                                igh_operand operand) {
  const int64_t at = igh_tensor_first_difference(&got->tensors[operand], &want->tensors[operand]);
  igh_text report = {0};
  igh_say(&report, "%s[%lld]\n", igh_operand_name(operand), (long long)at);
  igt_expect(at < 0, got, "bits differ", &report);
}

/* The padding holds NaN. The second sequence has two tiles of keys, so dQ has a semaphore. */
static void check_left_padding(const igt_variant *variant, ig_tier tier, bool packed) {
  igh_attention_case c = igt_with_options(igt_case(variant, 75, 170), tier);
  c.sequences = 2;
  c.dim_v = 24;
  c.seqlens_q = (const int64_t[]){5, 38};
  c.seqlens_k = (const int64_t[]){9, 133};
  c.options.mask = IG_MASK_CAUSAL;
  c.operands[IGH_DQ].wide = tier % 2 == 0;
  igh_attention *unpadded = igt_run(&c);
  c.left_pad_q = (const int64_t[]){70, 37};
  c.left_pad_k = (const int64_t[]){161, 37};
  const int64_t starts_q[] = {0, 75, 150};
  const int64_t starts_k[] = {0, 170, 340};
  if (packed) {
    c.cu_seqlens_q = starts_q;
    c.cu_seqlens_k = starts_k;
    c.options.max_seqlen_q = c.seq_q;
    c.options.max_seqlen_k = c.seq_k;
    c.seq_q *= 2;
    c.seq_k *= 2;
  }
  igh_attention *padded = igt_run(&c);
  igt_expect_same_sequences(padded, unpadded);
  expect_same_operand(padded, unpadded, IGH_D_SINK);
  expect_same_operand(padded, unpadded, IGH_D_BIAS);
  if (tier != IG_TIER_full) igt_expect_accurate(padded);
  igh_attention_free(padded);
  igh_attention_free(unpadded);
}

IGT_TEST(left_padding_changes_no_gradient) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F16));
  size_t turn = 0;
  IGT_EACH_VARIANT(variant) {
    check_left_padding(variant, IG_TIER_full, turn % 2 == 0);
    check_left_padding(variant, (ig_tier)(turn % IG_TIER_full), turn % 2 == 1);
    turn++;
  }
}

static void run_backward(igh_attention *run) {
  igt_call(run, IGH_BACKWARD);
  igt_wait(run);
  igt_collect(run);
}

static int64_t row_elements(const igh_tensor *tensor) {
  return tensor->view.shape[2] * tensor->view.shape[3];
}

/* The backward of the same keys, O and LSE without pages, and with f32 dK and dV. */
static igh_attention *run_contiguous(const igh_attention *paged) {
  enum { MOST_SEQUENCES = 8 };
  static int64_t starts[MOST_SEQUENCES + 1];
  static int64_t queries[MOST_SEQUENCES];
  static int64_t keys[MOST_SEQUENCES];
  igh_attention_case c = paged->c;
  cr_assert_leq(c.sequences, MOST_SEQUENCES);
  c.seq_k = igh_axis_extent(&c, IGH_AXIS_KEY);
  for (int64_t s = 0; s <= c.sequences; s++) {
    starts[s] = s * c.seq_k;
    if (s == c.sequences) break;
    queries[s] = paged->queries.spans[s].count;
    keys[s] = paged->keys.spans[s].count;
  }
  c.pages = (igh_paging){0};
  c.left_pad_k = NULL;
  c.seqlens_q = queries;
  c.seqlens_k = keys;
  c.options.max_seqlen_k = c.seq_k;
  if (c.cu_seqlens_q) {
    c.cu_seqlens_k = starts;
    c.seq_k *= c.sequences;
  }
  c.operands[IGH_DK].wide = c.operands[IGH_DV].wide = true;
  igh_attention *run = igh_attention_new(igt_backend(), &c);
  for (igh_operand operand = IGH_K; operand <= IGH_V; operand++) {
    igh_tensor *tensor = &run->tensors[operand];
    const int64_t bytes = row_elements(tensor) * (int64_t)igh_dtype_bytes(c.dtype);
    for (int64_t s = 0; s < c.sequences; s++) {
      for (int64_t j = 0; j < keys[s]; j++) {
        const int64_t stored = igh_stored_key(paged, s, j);
        if (stored < 0) continue;
        memcpy((char *)tensor->host + igh_stored_key(run, s, j) * bytes,
               (const char *)paged->tensors[operand].host + stored * bytes, (size_t)bytes);
      }
    }
    igh_tensor_upload(tensor);
  }
  for (igh_operand operand = IGH_O; operand <= IGH_LSE; operand++) {
    igh_tensor *tensor = &run->tensors[operand];
    memcpy(tensor->host, paged->tensors[operand].host, igh_tensor_bytes(tensor));
    igh_tensor_upload(tensor);
  }
  for (igh_operand operand = IGH_DK; operand <= IGH_DV; operand++) {
    igh_tensor *tensor = &run->tensors[operand];
    memset(tensor->host, 0, igh_tensor_bytes(tensor));
    igh_tensor_upload(tensor);
  }
  run_backward(run);
  return run;
}

/* Each row of a page must be the f32 sum of its keys' gradients, in order, rounded once. */
static void expect_ordered_sums(const igh_attention *paged, const igh_attention *contiguous,
                                igh_operand operand) {
  const igh_tensor *got = &paged->tensors[operand];
  igh_tensor before = igh_tensor_new(IG_CPU, igh_operand_shape(&paged->c, operand), NULL);
  igh_attention_fill(paged, operand, &before);
  const int64_t width = row_elements(got);
  igh_text report = {0};
  for (int64_t at = 0; at < got->count && !report.length; at++) {
    float sum = 0;
    for (igh_key_user user = igh_first_user(paged, at / width); user.sequence >= 0;
         user = igh_next_user(paged, user)) {
      const int64_t row = igh_stored_key(contiguous, user.sequence, user.j);
      sum += (float)igh_tensor_get(&contiguous->tensors[operand], row * width + at % width);
    }
    if (paged->c.accumulate) sum += (float)igh_tensor_get(&before, at);
    const double want = igh_round(got->view.dtype, sum);
    if (igh_tensor_get(got, at) == want) continue;
    igh_say(&report, "%s[%lld] is %.9g, want %.9g\n", igh_operand_name(operand), (long long)at,
            igh_tensor_get(got, at), want);
  }
  igt_expect(!report.length, paged, "not the ordered sum", &report);
  igh_tensor_free(&before);
}

static void check_pages(const igh_attention_case *c) {
  igh_attention *paged = igh_attention_new(igt_backend(), c);
  igh_attention_use_reference_forward(paged);
  run_backward(paged);
  igh_attention *contiguous = run_contiguous(paged);
  expect_ordered_sums(paged, contiguous, IGH_DK);
  expect_ordered_sums(paged, contiguous, IGH_DV);
  expect_same_operand(paged, contiguous, IGH_DQ);
  expect_same_operand(paged, contiguous, IGH_D_SINK);
  expect_same_operand(paged, contiguous, IGH_D_BIAS);
  igh_attention_free(contiguous);
  igh_attention_free(paged);
}

/* Four sequences whose first 32 rows lie in the same pages. */
static igh_attention_case paged_case(int64_t dim, int64_t page_rows) {
  static const int64_t queries[] = {20, 1, 0, 7};
  static const int64_t keys[] = {135, 40, 33, 29};
  igh_attention_case c = igt_bf16_case(dim, 20, 150);
  c.sequences = 4;
  c.heads_q = c.heads_k = 2;
  c.seqlens_q = queries;
  c.seqlens_k = keys;
  c.pages = (igh_paging){.rows = page_rows, .spare = 2, .shared_slots = 32 / page_rows};
  return c;
}

IGT_TEST(a_page_gets_the_ordered_sum_of_its_sequences) {
  static const int64_t page_rows[] = {16, 1, 7, 32, 200, 3};
  static const int64_t dims[] = {64, 8, 21, 136, 16, 40};
  static const int64_t starts[] = {0, 20, 22, 22, 30};
  static const int64_t pads[] = {15, 0, 100, 9};
  for (size_t i = 0; i < IGT_COUNT(page_rows); i++) {
    igh_attention_case c = igt_with_options(paged_case(dims[i], page_rows[i]), i % IG_TIERS);
    c.dtype = (const ig_dtype[]){IG_BF16, IG_F16, IG_F32}[i / 2];
    c.accumulate = i % 3 == 2;
    c.operands[IGH_DK].wide = i < 2;
    c.operands[IGH_PAGE_TABLE].wide = i % 2 == 0;
    if (i >= 2) c.left_pad_k = pads;
    if (i % 2 == 1) {
      c.cu_seqlens_q = starts;
      c.seq_q = 31;
    }
    if (i % 3 == 1) {
      c.options.max_seqlen_k = 135;
      c.operands[IGH_K].layout = (igh_layout){.order = {0, 2, 1, 3}};
      c.operands[IGH_V].layout = (igh_layout){.flip = 9};
      c.operands[IGH_DK].layout = (igh_layout){.order = {0, 2, 3, 1}};
      c.operands[IGH_DV].layout = (igh_layout){.misalign = 1};
    }
    check_pages(&c);
  }
}

/* The entries that the window hides are garbage. */
IGT_TEST(hidden_pages_and_bad_ones_get_no_gradient) {
  igh_attention_case c = paged_case(16, 8);
  c.options.mask = IG_MASK_WINDOW;
  c.options.window_left = 10;
  c.options.sink_tokens = 3;
  check_pages(&c);
  /* The last page of the second sequence. */
  c.pages.bad_entry = igh_axis_extent(&c, IGH_AXIS_SLOT) + 4;
  c.pages.bad_page = igh_axis_extent(&c, IGH_AXIS_BATCH_K);
  check_pages(&c);
  /* A bad length empties that sequence before its pages count. */
  c.seqlens_k = (const int64_t[]){135, 153, 33, 29};
  check_pages(&c);
}

IGT_LARGE_TEST(a_long_neighbour_changes_no_gradient) {
  static const int64_t starts[] = {0, 700, 700 + 4096};
  for (int i = 0; i < 4; i++) {
    igh_attention_case c = igt_bf16_case(128, starts[2], starts[2]);
    if (i >= 2) c = with_f32_gradients(c);
    c.sequences = 2;
    c.heads_q = 32;
    c.heads_k = 8;
    c.cu_seqlens_q = c.cu_seqlens_k = starts;
    c.options.max_seqlen_q = c.options.max_seqlen_k = i == 3 ? 0 : 4096;
    c.options.mask = i % 2 == 0 ? IG_MASK_CAUSAL : IG_MASK_NONE;
    igh_attention *whole = igt_run(&c);
    expect_same_alone(whole, 0);
    expect_same_alone(whole, 1);
    igh_attention_free(whole);
  }
}
