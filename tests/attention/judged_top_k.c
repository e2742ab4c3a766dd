/* The harness's key_ids are what they claim to be, and its checks of top-k calls and of a summed dv
 * pass the reference and fail what is wrong. */
#include <criterion/criterion.h>
#include <string.h>

#include "fuzz/harness/attention_cut.h"
#include "fuzz/harness/attention_ids.h"
#include "tests/attention/on_cpu.h"

enum { SLOTS = 8 };

static igh_attention_case top_k_case(igh_ids ids) {
  return (igh_attention_case){.dtype = IG_BF16,
                              .sequences = 2,
                              .seq_q = 6,
                              .seq_k = 12,
                              .heads_q = 6,
                              .heads_k = 2,
                              .dim = 6,
                              .dim_v = 4,
                              .top_k = {ids, SLOTS},
                              .operands[IGH_KEY_WEIGHTS].present = true};
}

static igh_attention_case with_summed_dv(igh_attention_case c) {
  c.v_equals_k = c.sums_dv = true;
  c.inputs = IGH_V_IN_K;
  return c;
}

Test(top_k, the_reference_passes_under_every_option, .timeout = 600) {
  static const ig_dtype dtypes[] = {IG_BF16, IG_F16, IG_F32};
  const int64_t lengths[] = {12, 7};
  const int64_t pads[] = {2, 0};
  const int64_t starts[] = {1, 4, 6};
  for (uint64_t seed = 0; seed < 600; seed++) {
    igh_random random = {seed};
    const uint64_t bits = igh_random_bits(&random);
    igh_attention_case c = top_k_case((igh_ids)(seed % (IGH_ONE_ID + 1)));
    c.dtype = dtypes[seed % 3];
    c.data_seed = seed;
    c.options.mask = (ig_mask)igh_random_between(&random, IG_MASK_NONE, IG_MASK_WINDOW);
    c.top_k = (igh_top_k){c.top_k.ids,        igh_random_between(&random, 0, 15),
                          bits & 1 ? 0.3 : 0, bits & 2 ? 0.1 : 0,
                          bits & 4 ? 0.3 : 0, bits & 8,
                          bits & 16,          bits & 32};
    if (bits >> 6 & 1) c = with_summed_dv(c);
    if (bits >> 7 & 1) c.left_pad_q = pads;
    if (bits >> 8 & 1) {
      c.seqlens_k = lengths;
      c.pages = (igh_paging){.rows = 4, .spare = 1, .shared_slots = (int64_t)(bits >> 9 & 1)};
      if (bits >> 10 & 1) c.cu_seqlens_q = starts;
    }
    c.accumulate = bits >> 11 & 1;
    c.has_ones = bits >> 12 & 1;
    c.operands[IGH_KEY_IDS].wide = bits >> 13 & 1;
    c.operands[IGH_KEY_IDS].layout.flip = bits >> 14 & 15;
    c.operands[IGH_SINK].present = c.operands[IGH_D_SINK].present = bits >> 18 & 1;
    c.operands[IGH_Q].spread = bits >> 19 & 3 ? 1 : 3000;
    igh_attention_free(run_on_cpu(&c));
  }
}

static int64_t different_ids(const igh_attention *run, int64_t row) {
  uint64_t named = 0;
  for (int64_t slot = 0; slot < SLOTS; slot++)
    named |= UINT64_C(1) << igh_id_at(&run->tensors[IGH_KEY_IDS], row * SLOTS + slot);
  return __builtin_popcountll(named);
}

Test(top_k, each_kind_of_ids_repeats_as_it_says) {
  for (igh_ids ids = IGH_DISTINCT_IDS; ids <= IGH_ONE_ID; ids++) {
    const igh_attention_case c = top_k_case(ids);
    igh_attention *run = run_on_cpu(&c);
    const int64_t rows = run->tensors[IGH_KEY_IDS].count / SLOTS;
    int64_t total = 0;
    for (int64_t row = 0; row < rows; row++) total += different_ids(run, row);
    cr_expect_eq(total == rows * SLOTS, ids == IGH_DISTINCT_IDS || ids == IGH_LATEST_IDS);
    cr_expect_eq(total == rows, ids == IGH_ONE_ID);
    igh_attention_free(run);
  }
}

typedef bool check(const igh_attention *run, igh_text *report);

static void expect_caught(igh_attention *run, check *passes, igh_operand output, int64_t index,
                          double value, const char *words) {
  const double right = igh_tensor_get(&run->tensors[output], index);
  igh_tensor_set(&run->tensors[output], index, value);
  igh_text report = {0};
  cr_expect(!passes(run, &report) && strstr(report.data, words), "%s: %s", words, report.data);
  igh_tensor_set(&run->tensors[output], index, right);
}

Test(top_k, key_weights_are_held_to_f32_and_an_empty_slot_to_zero) {
  igh_attention_case c = top_k_case(IGH_DISTINCT_IDS);
  c.seq_k = SLOTS - 1;
  igh_attention *run = run_on_cpu(&c);
  const double first = igh_tensor_get(&run->tensors[IGH_KEY_WEIGHTS], 0);
  expect_caught(run, igh_attention_judge, IGH_KEY_WEIGHTS, 0, first * 1.0001, "key_weights: 1 ");
  expect_caught(run, igh_attention_judge, IGH_KEY_WEIGHTS, SLOTS - 1, 1e-30, "key_weights: 1 ");
  expect_caught(run, igh_attention_keeps_identities, IGH_KEY_WEIGHTS, 0, first + 1e-4,
                "the sum of key_weights");
  igh_attention_free(run);
}

Test(top_k, a_repeated_id_must_count_each_time) {
  igh_attention_case c = top_k_case(IGH_ONE_ID);
  c.operands[IGH_KEY_WEIGHTS].present = false;
  igh_attention *run = run_on_cpu(&c);
  igh_set_id(&run->tensors[IGH_KEY_IDS], 3, -1);
  igh_text report = {0};
  cr_expect_not(igh_attention_judge_pass(run, IGH_FORWARD, &report));
  cr_expect_not(igh_attention_judge_pass(run, IGH_BACKWARD, &report));
  igh_attention_free(run);
}

Test(top_k, a_bad_id_must_set_the_fault_word) {
  igh_attention_case c = top_k_case(IGH_ANY_IDS);
  c.top_k.bad = 0.1;
  igh_attention *run = run_on_cpu(&c);
  cr_expect_eq(*run->context.faults, IG_FAULT_BAD_ID);
  *run->context.faults = 0;
  igh_text report = {0};
  cr_expect_not(igh_attention_collect(run, &report));
  igh_attention_free(run);
}

Test(top_k, a_summed_dk_must_hold_dv) {
  for (igh_ids ids = IGH_NO_IDS; ids <= IGH_DISTINCT_IDS; ids++) {
    igh_attention_case c = with_summed_dv(top_k_case(ids));
    c.has_ones = true;
    igh_attention *run = run_on_cpu(&c);
    c.sums_dv = false;
    igh_attention *apart = run_on_cpu(&c);
    const double dk_alone = igh_tensor_get(&apart->tensors[IGH_DK], 0);
    expect_caught(run, igh_attention_judge, IGH_DK, 0, dk_alone, "dk: 1 wrong");
    expect_caught(run, igh_attention_keeps_identities, IGH_DK, 0, dk_alone - 9, "dK + dV");
    igh_attention_free(apart);
    igh_attention_free(run);
  }
}

Test(top_k, a_cut_and_a_batch_fail_on_one_bit_of_key_weights) {
  igh_attention_case c = top_k_case(IGH_ANY_IDS);
  c.options.mask = IG_MASK_CAUSAL;
  igh_attention *whole = run_on_cpu(&c);
  igh_cut cut;
  igh_attention *chunks = cut_in_two_on_cpu(whole, &cut);
  c.sequences = c.heads_k = c.first_sequence = c.first_head_k = 1;
  c.heads_q = 3;
  igh_attention *alone = run_on_cpu(&c);
  igh_text report = {0};
  cr_assert(igh_attention_run(chunks, &report) && igh_cut_same_bits(&cut, chunks, &report) &&
                igh_attention_same_sequences(alone, whole, &report),
            "%s", report.data);
  const igh_tensor *weights = &whole->tensors[IGH_KEY_WEIGHTS];
  ((uint32_t *)weights->host)[weights->count - 1] ^= 1;
  cr_expect_not(igh_cut_same_bits(&cut, chunks, &report));
  cr_expect_not(igh_attention_same_sequences(alone, whole, &report));
  igh_attention_free(alone);
  igh_attention_free(chunks);
  igh_attention_free(whole);
}
