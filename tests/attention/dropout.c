/* The mask that each pass uses is the exported one, and that is cuRAND's. With V the identity, O is
 * P under the mask; with dO the identity, dV is its transpose. */
#include <inttypes.h>
#include <math.h>

#include "tests/attention/values.h"
#include "tests/curand/draws.h"

static igh_tensor exported_mask(igh_attention *run, const igh_layout *layout) {
  const igh_attention_case *c = &run->c;
  ig_tensor shape =
      ig_tensor4(NULL, IG_U8, c->sequences, c->heads_q, igh_axis_extent(c, IGH_AXIS_QUERY),
                 igh_axis_extent(c, IGH_AXIS_KEY));
  igh_tensor keep = igh_tensor_new(igt_backend(), shape, layout);
  cr_assert_eq(ig_attention_dropout_mask(&run->context, &run->attention, &keep.view), IG_OK, "%s",
               ig_last_error());
  igt_wait(run);
  cr_expect(igh_tensor_download(&keep), "the mask was written outside its elements");
  return keep;
}

static void check_against_curand(igh_attention_case c, const igh_layout *layout) {
  igh_attention *run = igh_attention_new(igt_backend(), &c);
  igh_tensor keep = exported_mask(run, layout);
  c.options.seed += (uint64_t)c.rng[0];
  c.options.offset += (uint64_t)c.rng[1];
  igh_text report = {0};
  for (int64_t i = 0; i < keep.count && !report.length; i++) {
    int64_t at[4];
    igh_tensor_position(&keep.view, i, at);
    if (igh_tensor_get(&keep, i) == igt_curand_keeps(&c.options, at[0], at[1], at[2], at[3])) {
      continue;
    }
    igh_say(&report, "first at element %" PRId64 "\n", i);
  }
  igt_expect(!report.length, run, "the exported mask is not cuRAND's", &report);
  igh_tensor_free(&keep);
  igh_attention_free(run);
}

IGT_TEST(the_exported_mask_is_that_of_curand_init_and_curand4) {
  static const double chances[] = {0.5, 0.1, 0.9, 0.01};
  static const int64_t starts[] = {0, 30, 31};
  igh_random random = {1};
  for (int i = 0; i < 12; i++) {
    igh_attention_case c = igt_bf16_case(8, 37, 70);
    c.sequences = c.heads_q = 2;
    ig_attention *o = &c.options;
    *o = (ig_attention){.dropout = chances[i % 4], .align = IG_ALIGN_TOP_LEFT};
    o->seed = i ? igh_random_bits(&random) : 0;
    o->offset = i ? igh_random_bits(&random) : 0;
    int64_t *places[] = {&o->batch_start, &o->head_start, &o->q_start, &o->k_start};
    for (int p = 0; p < 4 && i > 1; p++)
      *places[p] = igh_random_between(&random, 0, INT32_MAX - 99);
    c.operands[IGH_RNG].present = i % 3 == 2;
    for (int word = 0; word < 2 && i % 3 == 2; word++)
      c.rng[word] = (int64_t)igh_random_bits(&random);
    if (i % 5 == 4) c.cu_seqlens_q = c.cu_seqlens_k = starts;
    check_against_curand(c, &(igh_layout){.flip = i % 2 ? i : 0, .pad = {0, 0, i % 3, i / 11}});
  }
}

static igh_attention *run_identities(const igh_attention_case *c, bool zero_queries) {
  igh_attention *run = igh_attention_new(igt_backend(), c);
  if (zero_queries) igt_set(run, IGH_Q, igt_zeros);
  igt_set(run, IGH_V, igt_identity);
  igt_set(run, IGH_D_O, igt_identity);
  igt_finish(run);
  return run;
}

/* For a run of identities without grouped heads. `at` is the sequence, head, query and key. */
static bool was_kept(const igh_attention *run, igh_pass pass, const int64_t at[static 4]) {
  const igh_attention_case *c = &run->c;
  int64_t row = at[pass == IGH_FORWARD ? 2 : 3];
  int64_t column = at[pass == IGH_FORWARD ? 3 : 2];
  int64_t index = ((at[0] * c->seq_q + row) * c->heads_q + at[1]) * c->dim + column;
  return igh_tensor_get(&run->tensors[pass == IGH_FORWARD ? IGH_O : IGH_DV], index) != 0;
}

static void check_same_mask(const igt_variant *variant, ig_tier tier, int64_t q_start) {
  int64_t rows = variant->dim < 128 ? variant->dim : 128;
  igh_attention_case c = igt_case(variant, rows, rows);
  c.options = (ig_attention){
      .mask = IG_MASK_CAUSAL, .align = IG_ALIGN_TOP_LEFT, .dropout = 0.1, .q_start = q_start};
  c = igt_in_tier(c, tier);
  igh_attention *run = run_identities(&c, false);
  igh_tensor keep = exported_mask(run, NULL);
  igh_text report = {0};
  for (int64_t i = 0; i < keep.count && !report.length; i++) {
    const int64_t at[4] = {0, 0, i / rows, i % rows};
    bool want = igh_tensor_get(&keep, i) != 0 && at[3] <= at[2] + q_start;
    for (igh_pass pass = IGH_FORWARD; pass < IGH_PASSES; pass++) {
      if (was_kept(run, pass, at) == want) continue;
      igh_say(&report, "pass %d, query %d, key %d\n", (int)pass, (int)at[2], (int)at[3]);
    }
  }
  igt_expect(!report.length, run, "not the exported mask", &report);
  igt_expect_accurate(run);
  igh_tensor_free(&keep);
  igh_attention_free(run);
}

enum { SIDE = 64, WEIGHTS = SIDE * SIDE };

/* Mask m is that of call m / 4, sequence m / 2 % 2 and head m % 2. */
static double agreement(igh_attention *const *calls, int m, int n) {
  int64_t agreeing = 0;
  for (int64_t i = 0; i < WEIGHTS; i++) {
    agreeing +=
        was_kept(calls[m / 4], IGH_FORWARD, (int64_t[]){m / 2 % 2, m % 2, i / SIDE, i % SIDE}) ==
        was_kept(calls[n / 4], IGH_FORWARD, (int64_t[]){n / 2 % 2, n % 2, i / SIDE, i % SIDE});
  }
  return (double)agreeing / WEIGHTS;
}

static void check_fresh_masks(ig_tier tier) {
  enum { CALLS = 3 };
  igh_attention_case c = igt_bf16_case(SIDE, SIDE, SIDE);
  c.sequences = c.heads_q = c.heads_k = 2;
  c.options.dropout = 0.5;
  c = igt_in_tier(c, tier);
  igh_attention *calls[CALLS];
  for (int call = 0; call < CALLS; call++) {
    c.options.offset = 7 + (call == 1);
    c.options.seed = 7 + (call == 2);
    calls[call] = run_identities(&c, true);
  }
  for (int m = 0; m < 4 * CALLS; m++) {
    for (int n = 0; n < m; n++) {
      double share = agreement(calls, m, n);
      cr_expect(share >= 0.46 && share <= 0.54, "masks %d and %d agree on %g", m, n, share);
    }
  }
  igh_attention *again = run_identities(&c, true);
  igt_expect_same_bits(again, calls[CALLS - 1]);
  igh_attention_free(again);
  for (int call = 0; call < CALLS; call++) igh_attention_free(calls[call]);
}

/* To five standard deviations, in each pass. */
static void check_tiny_chance(int64_t sequences, ig_tier tier) {
  igh_attention_case c = igt_bf16_case(SIDE, SIDE, SIDE);
  c.sequences = sequences;
  c.options.dropout = 0.001;
  c = igt_in_tier(c, tier);
  igh_attention *run = run_identities(&c, true);
  double want = 0.001 * (double)(sequences * WEIGHTS);
  for (igh_pass pass = IGH_FORWARD; pass < IGH_PASSES; pass++) {
    const igh_tensor *weights = &run->tensors[pass == IGH_FORWARD ? IGH_O : IGH_DV];
    double dropped = 0;
    for (int64_t i = 0; i < weights->count; i++) dropped += igh_tensor_get(weights, i) == 0;
    cr_expect(fabs(dropped - want) <= 5 * sqrt(want), "%g dropped, not %g", dropped, want);
  }
  igh_attention_free(run);
}

IGT_TEST(both_passes_use_the_exported_mask_and_each_mask_is_fresh) {
  igt_set_walk(IGT_WIDE_ROWS_TOO(IG_F16, IG_BF16));
  IGT_EACH_TIER(tier) {
    if (!ig_tier_has(tier, IG_OPTION_DROPOUT)) continue;
    IGT_EACH_VARIANT(variant) {
      check_same_mask(variant, tier, 0);
      check_same_mask(variant, tier, 13);
    }
    check_fresh_masks(tier);
    check_tiny_chance(64, tier);
  }
}

IGT_LARGE_TEST(a_tiny_dropout_is_not_rounded_to_a_coarse_step) {
  check_tiny_chance(4096, IG_TIER_dropout);
}
