/* A paged cache: where its keys lie, which entries are followed, and its gradients. */
#include <string.h>

#include "tests/reference/options.h"

SUITE(pages);

static ig_tensor table_of(ig_tensor entries, int64_t sequences) {
  return ig_tensor2(entries.data, entries.dtype, sequences, entries.shape[0] / sequences);
}

/* Q = 0, V = 1 + the row's number in the cache, and dO = 1: O is the mean of the visible rows. */
static trial numbered(int64_t sequences, int64_t seq_q, int64_t pages, int64_t page_rows) {
  trial t = new_trial((sizes){sequences, seq_q, 0, 1, 1, 1, 1});
  t.args.q = filled(t.args.q, 0);
  t.grads.d_o = filled(t.grads.d_o, 1);
  t.args.k = t.grads.dk = t.grads.dv = noise(ig_tensor4(NULL, IG_F64, pages, page_rows, 1, 1));
  t.args.v = blank(t.args.k);
  for (int64_t row = 0; row < pages * page_rows; row++) set(t.args.v, row, (double)(row + 1));
  return renewed(t);
}

Test(pages, a_shared_page_gets_the_sum_and_an_unused_row_gets_zero) {
  trial t = numbered(2, 1, 4, 2);
  t.args.page_table = table_of(INTEGERS(IG_I32, 2, 0, -1, 2, 3, 2), 2);
  t.args.seqlens_k = INTEGERS(IG_I32, 3, 5);
  for (int64_t row = 1; row < 4; row++) set(t.args.v, row, NAN);
  cr_expect_eq(both_passes(&t), 0);
  expect_values(t.args.o, DOUBLES((5 + 6 + 1) / 3., (5 + 6 + 7 + 8 + 5) / 5.));
  expect_values(t.grads.dv, DOUBLES(1 / 3., 0, 0, 0, 1 / 3. + 0.4, 1 / 3. + 0.2, 0.2, 0.2));
}

Test(pages, left_padding_counts_along_the_table) {
  trial t = numbered(1, 1, 2, 2);
  t.args.page_table = table_of(INTEGERS(IG_I64, INT64_MIN, 1, 0), 1);
  t.args.left_pad_k = INTEGERS(IG_I32, 3);
  t.args.seqlens_k = INTEGERS(IG_I32, 2);
  cr_expect_eq(both_passes(&t), 0);
  expect_values(t.args.o, DOUBLES((4 + 1) / 2.));
  expect_values(t.grads.dv, DOUBLES(0.5, 0, 0, 0.5));
  t.args.seqlens_k = INTEGERS(IG_I32, 4);
  cr_expect_eq(both_passes(&t), IG_FAULT_BAD_LENGTH);
  expect_values(t.grads.dv, DOUBLES(0, 0, 0, 0));
}

Test(pages, a_shared_page_is_rounded_once) {
  /* In bf16, 256 + 1 is 256 again, so adding one sequence at a time would stay there. */
  trial t = numbered(3, 1, 2, 1);
  const ig_tensor rows = ig_tensor4(NULL, IG_BF16, 3, 1, 1, 1);
  t.args.q = filled(rows, 0);
  t.grads.d_o = listed(rows, DOUBLES(256, 1, 1));
  t.args.k = t.args.v = t.grads.dv = filled(ig_tensor4(NULL, IG_BF16, 2, 1, 1, 1), 1);
  t.args.page_table = table_of(INTEGERS(IG_I32, 1, 1, 1), 3);
  t.args.seqlens_k = INTEGERS(IG_I32, 1, 1, 1);
  t = renewed(t);
  both_passes(&t);
  expect_values(t.grads.dv, DOUBLES(0, 258));
  t.grads.accumulate = true;
  t.grads.dv = listed(t.grads.dv, DOUBLES(-0.0, 2));
  backward(&t);
  expect_values(t.grads.dv, DOUBLES(0, 260));
  cr_expect(signbit(get(t.grads.dv, 0)), "an unused row was written");
}

Test(pages, a_shared_page_is_summed_by_ascending_sequence) {
  trial t = numbered(3, 1, 1, 1);
  t.args.page_table = table_of(INTEGERS(IG_I32, 0, 0, 0), 3);
  t.args.seqlens_k = INTEGERS(IG_I32, 1, 1, 1);
  t.grads.d_o = listed(t.grads.d_o, DOUBLES(0x1p60, -0x1p60, 1));
  both_passes(&t);
  expect_values(t.grads.dv, DOUBLES(1));
}

Test(pages, a_bad_page_takes_the_keys_of_its_sequence_alone) {
  const int64_t bad[] = {-1, 3, (INT64_C(1) << 32) + 1, INT64_MAX, INT64_MIN};
  for (int i = 0; i < COUNT(bad); i++) {
    trial t = numbered(2, 1, 3, 1);
    t.args.page_table = table_of(INTEGERS(IG_I64, 0, bad[i], 1, 2), 2);
    t.args.seqlens_k = INTEGERS(IG_I32, 2, 2);
    t.args.sink = filled(ig_tensor1(NULL, IG_F64, 1), 0);
    cr_expect_eq(both_passes(&t), IG_FAULT_BAD_ID);
    expect_values(t.args.o, DOUBLES(0, (2 + 3) / 3.));
    expect_values(t.args.lse, DOUBLES(0, log(3)));
    expect_values(t.grads.dv, DOUBLES(0, 1 / 3., 1 / 3.));
    cr_expect_eq(get(t.grads.dq, 0), 0);
  }
}

/* Queries at positions 6 and 7 see key 0 and the keys 5 to 7, in the slots 0, 2 and 3. */
Test(pages, only_the_pages_that_the_band_shows_are_followed) {
  for (int slot = 0; slot < 6; slot++) {
    trial t = numbered(1, 2, 6, 2);
    t.args.page_table = table_of(INTEGERS(IG_I32, 0, 1, 2, 3, 4, 5), 1);
    set(t.args.page_table, slot, INT32_MAX);
    t.args.seqlens_k = INTEGERS(IG_I32, 10);
    t.args.mask = IG_MASK_WINDOW;
    t.args.align = IG_ALIGN_TOP_LEFT;
    t.args.q_start = 6;
    t.args.window_left = t.args.sink_tokens = 1;
    t.args.bias = filled(ig_tensor4(NULL, IG_F64, 1, 1, 1, 12), 0);
    t.grads.d_bias = blank(t.args.bias);
    const bool in_use = slot == 0 || slot == 2 || slot == 3;
    cr_expect_eq(both_passes(&t), in_use ? IG_FAULT_BAD_ID : 0, "slot %d", slot);
    if (!in_use) expect_values(t.args.o, DOUBLES((1 + 6 + 7) / 3., (1 + 7 + 8) / 3.));
    t.args.seqlens_q = INTEGERS(IG_I32, 0);
    cr_expect_eq(both_passes(&t), 0, "without a query no page is in use");
  }
}

/* Moves the keys of a padded trial to pages in reverse order. */
static ig_tensor in_pages(ig_tensor padded, int64_t page_rows, double unused) {
  const int64_t *shape = padded.shape;
  const int64_t slots = (shape[1] + page_rows - 1) / page_rows;
  const int64_t width = shape[2] * shape[3];
  const ig_tensor cache =
      filled(ig_tensor4(NULL, IG_F64, shape[0] * slots, page_rows, shape[2], shape[3]), unused);
  for (int64_t row = 0; row < shape[0] * shape[1]; row++) {
    const int64_t j = row % shape[1];
    const int64_t page = cache.shape[0] - 1 - (row / shape[1] * slots + j / page_rows);
    memcpy((double *)cache.data + (page * page_rows + j % page_rows) * width,
           (double *)padded.data + row * width, (size_t)width * sizeof(double));
  }
  return cache;
}

static trial paged(trial t, int64_t page_rows) {
  const int64_t sequences = t.args.k.shape[0];
  const int64_t keys = t.args.k.shape[1];
  t.args.max_seqlen_k = keys;
  t.args.k = t.grads.dk = in_pages(t.args.k, page_rows, NAN);
  t.args.v = t.grads.dv = in_pages(t.args.v, page_rows, NAN);
  const int64_t pages = t.args.k.shape[0];
  t.args.page_table = blank(ig_tensor2(NULL, IG_I32, sequences, pages / sequences));
  for (int64_t i = 0; i < pages; i++) set(t.args.page_table, i, (double)(pages - 1 - i));
  if (!t.args.seqlens_k.ndim) {
    t.args.seqlens_k = filled(ig_tensor1(NULL, IG_I32, sequences), (double)keys);
  }
  return renewed(t);
}

Test(pages, paging_changes_no_bit_under_any_options) {
  igh_random random = {14};
  for (int round = 0; round < 100; round++) {
    const unsigned options = random_options(&random) & ~(unsigned)(PACKED | LEFT_PADDING);
    const int64_t page_rows = igh_random_between(&random, 1, 24);
    trial whole = trial_with(options, 19, 3);
    const trial cut = paged(whole, page_rows);
    cr_expect_eq(both_passes(&whole) | both_passes(&cut), 0);
    whole.grads.dk = in_pages(whole.grads.dk, page_rows, 0);
    whole.grads.dv = in_pages(whole.grads.dv, page_rows, 0);
    cr_expect(same_outputs(whole, cut), "options %#x, pages of %ld", options, page_rows);
  }
}

Test(pages, a_token_has_one_set_of_bits_when_decoded_chunked_or_trained) {
  enum { TOKENS = 40, DIM_V = 512 };
  trial trained = new_trial((sizes){1, TOKENS, TOKENS, 1, 1, 576, DIM_V});
  trained.args.mask = IG_MASK_WINDOW;
  trained.args.window_left = 21;
  trained.args.sink_tokens = 2;
  trained.args.softcap = 3;
  trained.args.sink = noise(ig_tensor1(NULL, IG_F64, 1));
  trained.args.alibi = noise(ig_tensor2(NULL, IG_F64, 1, 1));
  forward(&trained);
  const int64_t chunks[] = {1, 5, 20};
  for (int i = 0; i < COUNT(chunks); i++) {
    const trial served = paged(trained, 3);
    for (int64_t first = 0; first < TOKENS; first += chunks[i]) {
      trial step = served;
      step.args.left_pad_q = INTEGERS(IG_I32, first);
      step.args.seqlens_q = INTEGERS(IG_I32, chunks[i]);
      step.args.seqlens_k = INTEGERS(IG_I32, first + chunks[i]);
      cr_assert_eq(forward(&step), 0);
      const size_t bytes = (size_t)chunks[i] * sizeof(double);
      cr_expect_arr_eq((double *)step.args.lse.data + first,
                       (double *)trained.args.lse.data + first, bytes);
      cr_expect_arr_eq((double *)step.args.o.data + first * DIM_V,
                       (double *)trained.args.o.data + first * DIM_V, bytes * DIM_V);
    }
  }
}

Test(pages, packed_queries_mix_prefill_and_decode) {
  trial t = numbered(1, 4, 3, 2);
  t.args.mask = IG_MASK_CAUSAL;
  t.args.cu_seqlens_q = INTEGERS(IG_I32, 0, 3, 4);
  t.args.page_table = table_of(INTEGERS(IG_I32, 2, 1, 0, 7), 2);
  t.args.seqlens_k = INTEGERS(IG_I32, 3, 2);
  cr_expect_eq(both_passes(&t), 0);
  expect_values(t.args.o, DOUBLES(5, 5.5, (5 + 6 + 3) / 3., 1.5));
  expect_values(t.grads.dv, DOUBLES(0.5, 0.5, 1 / 3., 0, 11 / 6., 5 / 6.));
}
