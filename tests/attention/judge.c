/* The judge passes what is right and fails what is wrong; the harness sees stray writes. */
#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/attention/fused.h"

enum { MOST_SEQUENCES = 3 };
static const ig_dtype dtypes[] = {IG_BF16, IG_F16, IG_F32};

#define PICK(...) \
  ((const double[]){__VA_ARGS__})[between(0, sizeof((double[]){__VA_ARGS__}) / sizeof(double) - 1)]

static igh_random dice;
static int64_t between(int64_t low, int64_t high) { return igh_random_between(&dice, low, high); }
static bool one_in(int64_t n) { return between(1, n) == 1; }

static void draw_lengths(igh_attention_case *c, int64_t lists[4][MOST_SEQUENCES + 1]) {
  bool packed = one_in(4);
  bool used = one_in(4);
  for (int side = 0; side < 2; side++) {
    int64_t rows = side ? c->seq_k : c->seq_q;
    int64_t *starts = lists[side];
    starts[0] = 0;
    for (int64_t s = 0; s < c->sequences; s++) {
      starts[s + 1] = between(starts[s], rows);
      lists[2 + side][s] = between(0, packed ? starts[s + 1] - starts[s] : rows);
    }
  }
  if (one_in(20)) lists[used ? 2 : 1][c->sequences - 1] = -1;
  c->cu_seqlens_q = packed ? lists[0] : NULL;
  c->cu_seqlens_k = packed ? lists[1] : NULL;
  c->seqlens_q = used ? lists[2] : NULL;
  c->seqlens_k = used ? lists[3] : NULL;
}

static ig_attention draw_options(void) {
  ig_attention options = {0};
  options.mask = (ig_mask)between(IG_MASK_NONE, IG_MASK_WINDOW);
  options.align = (ig_align)between(IG_ALIGN_BOTTOM_RIGHT, IG_ALIGN_TOP_LEFT);
  options.scale = PICK(0, 0, 0, 1, -0.3, 1e-4, 4);
  options.softcap = PICK(0, 0, 0, 0.5, 30);
  options.dropout = PICK(0, 0, 0, 0.1, 0.9);
  options.seed = (uint64_t)between(0, 99);
  if (options.mask == IG_MASK_WINDOW) {
    options.window_left = between(-1, 20);
    options.window_right = between(-1, 3);
    options.sink_tokens = between(0, 3);
  }
  if (options.align == IG_ALIGN_TOP_LEFT && one_in(2)) {
    options.q_start = between(0, 20);
    options.k_start = between(0, 20);
  }
  return options;
}

/* A mean with no spread makes all terms alike, so that their rounding errors pile up. */
static void draw_operands(igh_attention_case *c) {
  igh_operand_case *o = c->operands;
  for (int operand = IGH_FIRST_DATA; operand < IGH_OPERANDS; operand++) {
    o[operand].present = one_in(4);
    o[operand].mean = PICK(0, 0, 0, 0, 0.7, -1.3);
    o[operand].spread = PICK(1, 1, 1, 0, 0, 4, 1e-2, 2e-3, 1e-6, 1e-25);
    o[operand].wide = (operand >= IGH_FIRST_OUTPUT || operand == IGH_BIAS) && one_in(4);
    o[operand].layout.misalign = between(0, 3);
    o[operand].layout.flip = (unsigned)between(0, 15);
  }
  o[IGH_DK].wide = o[IGH_DV].wide = o[IGH_DQ].wide;
  o[IGH_D_SINK].present = o[IGH_SINK].present;
  o[IGH_D_BIAS].present = o[IGH_BIAS].present;
  o[IGH_SINK].mean = PICK(0, 0, -30, 100);
  o[IGH_BIAS].unit_axes = (unsigned)between(0, 7);
  o[IGH_BIAS].hidden = PICK(0, 0.5);
  o[IGH_ALIBI].unit_axes = (unsigned)between(0, 1);
  o[IGH_BLOCK_MASK].unit_axes = (unsigned)between(0, 3);
  o[IGH_BLOCK_MASK].hidden = 0.4;
  if (o[IGH_BLOCK_MASK].present) {
    c->options.block_q = (int32_t)between(1, 16);
    c->options.block_k = (int32_t)between(1, 16);
  }
}

/* Long rows or columns, where the RMS bound is the tighter one. */
static void lengthen(igh_attention_case *c) {
  c->seq_q = between(1, 2);
  c->seq_k = between(1, 2);
  *(one_in(2) ? &c->seq_q : &c->seq_k) = between(1024, 4096);
  c->sequences = c->heads_k = 1;
  c->heads_q = between(1, 2);
  c->dim = (int64_t)PICK(1, 2, 3, 8);
}

static igh_attention_case draw_case(uint64_t seed, int64_t lists[4][MOST_SEQUENCES + 1]) {
  dice = (igh_random){seed};
  igh_attention_case c = {.data_seed = seed, .options = draw_options()};
  c.dtype = dtypes[between(0, 2)];
  c.sequences = between(1, MOST_SEQUENCES);
  c.seq_q = (int64_t)PICK(0, 1, 2, 5, 9, 17, 40);
  c.seq_k = (int64_t)PICK(0, 1, 2, 5, 9, 33, 70);
  if (one_in(8)) *(one_in(2) ? &c.seq_q : &c.seq_k) = 1000 / (1 + c.seq_q + c.seq_k);
  c.heads_k = between(1, 2);
  c.heads_q = c.heads_k * between(1, 2);
  c.dim = (int64_t)PICK(1, 2, 3, 8, 20, 64);
  c.dim_v = (int64_t)PICK(0, 1, 5);
  if (one_in(16)) lengthen(&c);
  c.v_equals_k = c.dim_v <= c.dim && one_in(6);
  c.accumulate = one_in(4);
  draw_lengths(&c, lists);
  draw_operands(&c);
  return c;
}

/* IG_JUDGE_CASES lengthens the search. */
Test(judge, passes_the_reference_and_a_fused_kernel_under_every_option, .timeout = 3600) {
  const char *asked = getenv("IG_JUDGE_CASES");
  uint64_t cases = asked ? strtoull(asked, NULL, 10) : 1000;
  for (uint64_t seed = 0; seed < cases; seed++) {
    int64_t lists[4][MOST_SEQUENCES + 1];
    igh_attention_case c = draw_case(seed, lists);
    igh_text report = {0};
    igh_attention_describe(&c, &report);
    igh_attention *run = igh_attention_new(IG_CPU, &c);
    cr_assert(igh_attention_run(run, &report) && igh_attention_judge(run, &report),
              "the reference: %s", report.data);
    igt_flaw none = seed % 2 ? IGT_SPLIT_TF32 : IGT_NO_FLAW;
    igt_fused(run, IGH_FORWARD, none);
    igt_fused(run, IGH_BACKWARD, none);
    cr_assert(igh_attention_judge(run, &report), "the fused kernel: %s", report.data);
    igh_attention_free(run);
  }
}

static igh_attention_case plain_case(ig_dtype dtype, int64_t seq_q, int64_t seq_k) {
  return (igh_attention_case){.dtype = dtype,
                              .sequences = 1,
                              .seq_q = seq_q,
                              .seq_k = seq_k,
                              .heads_q = 1,
                              .heads_k = 1,
                              .dim = 64};
}

/* Beside a sink that holds nearly all the weight, equal keys all round the same way. */
Test(judge, passes_rounding_errors_that_all_lie_on_one_side) {
  for (int step = 0; step < 64; step++) {
    igh_attention_case c = plain_case(IG_F16, 1, 200);
    c.dim = 1;
    c.operands[IGH_Q].mean = 1;
    c.operands[IGH_K].mean = -10 - step / 16.0;
    c.operands[IGH_SINK] = (igh_operand_case){.present = true, .mean = 1e-3};
    igh_attention *run = igh_attention_new(IG_CPU, &c);
    igt_fused(run, IGH_FORWARD, IGT_NO_FLAW);
    igh_text report = {0};
    cr_expect(igh_attention_judge_pass(run, IGH_FORWARD, &report), "%s", report.data);
    igh_attention_free(run);
  }
}

static void expect_passed(igh_attention_case c) {
  igh_attention *run = igh_attention_new(IG_CPU, &c);
  igt_fused(run, IGH_FORWARD, IGT_NO_FLAW);
  igt_fused(run, IGH_BACKWARD, IGT_NO_FLAW);
  igh_text report = {0};
  cr_expect(igh_attention_judge(run, &report), "%s", report.data);
  igh_attention_free(run);
}

Test(judge, passes_sums_that_are_flushed_before_a_large_scale) {
  igh_attention_case c = plain_case(IG_F32, 1, 8);
  c.options.scale = 0x1p20;
  c.operands[IGH_Q].spread = 1e-25;
  c.operands[IGH_V].spread = 1e-15;
  expect_passed(c);
}

static void expect_caught(igh_attention_case c, igh_pass pass, igt_flaw flaw, const char *output) {
  igh_attention *run = igh_attention_new(IG_CPU, &c);
  igh_text report = {0};
  igt_fused(run, IGH_FORWARD, IGT_NO_FLAW);
  igt_fused(run, IGH_BACKWARD, IGT_NO_FLAW);
  cr_assert(igh_attention_judge(run, &report), "%s", report.data);
  igt_fused(run, pass, flaw);
  bool passed = igh_attention_judge_pass(run, pass, &report);
  bool named = strstr(report.data, output) != NULL;
  igh_attention_describe(&c, &report);
  cr_expect(!passed && named, "flaw %d is not seen in %s\n%s", flaw, output, report.data);
  igh_attention_free(run);
}

Test(judge, fails_one_missing_or_doubled_key_of_one_query) {
  for (int type = 0; type < 3; type++) {
    for (igt_flaw flaw = IGT_MISSING_KEY; flaw <= IGT_DOUBLED_KEY; flaw++) {
      for (uint64_t seed = 0; seed < 4; seed++) {
        igh_attention_case c = plain_case(dtypes[type], 16, 64);
        c.data_seed = seed;
        expect_caught(c, IGH_FORWARD, flaw, "o: ");
        expect_caught(c, IGH_BACKWARD, flaw, "dv: ");
        c.seq_q = 1;
        c.seq_k = 1024;
        expect_caught(c, IGH_FORWARD, flaw, "lse: ");
      }
    }
  }
}

Test(judge, fails_a_mask_that_is_one_key_too_wide_in_every_output) {
  static const char *const outputs[] = {"o: ", "lse: ", "dq: ", "dk: ", "dv: "};
  igh_attention_case c = plain_case(IG_BF16, 8, 256);
  c.options = (ig_attention){.mask = IG_MASK_WINDOW, .window_left = -1};
  for (int i = 0; i < 5; i++) {
    expect_caught(c, i < 2 ? IGH_FORWARD : IGH_BACKWARD, IGT_WIDER_WINDOW, outputs[i]);
  }
}

Test(judge, fails_arithmetic_that_is_too_coarse) {
  for (igh_pass pass = IGH_FORWARD; pass < IGH_PASSES; pass++) {
    const char *output = pass == IGH_FORWARD ? "o: " : "dv: ";
    expect_caught(plain_case(IG_BF16, 32, 64), pass, IGT_NARROW_SUMS, output);
    expect_caught(plain_case(IG_F16, 32, 64), pass, IGT_NARROW_SUMS, output);
    expect_caught(plain_case(IG_F32, 32, 64), pass, IGT_TF32_PRODUCTS, output);
  }
}

static const igh_operand sums[] = {IGH_O, IGH_DQ, IGH_DK, IGH_DV};

static igh_pass pass_of(igh_operand output) {
  return output < IGH_FIRST_GRADIENT ? IGH_FORWARD : IGH_BACKWARD;
}

/* The output is a sum of `terms`: keys for O and dQ, and queries for dK and dV. */
static igh_attention *run_long_sum(ig_dtype dtype, igh_operand output, int64_t terms) {
  igh_attention_case c =
      output < IGH_DK ? plain_case(dtype, 2, terms) : plain_case(dtype, terms, 4);
  igh_attention *run = igh_attention_new(IG_CPU, &c);
  igt_fused(run, IGH_FORWARD, IGT_SPLIT_TF32);
  if (output != IGH_O) igt_fused(run, IGH_BACKWARD, IGT_SPLIT_TF32);
  igh_text report = {0};
  cr_assert(igh_attention_judge_pass(run, pass_of(output), &report), "%s", report.data);
  return run;
}

/* The judge looks at the rows of an output only once each element has passed. */
static void expect_only_rms_wrong(const igh_attention *run, igh_operand output) {
  igh_text report = {0};
  igh_text verdict = {0};
  igh_say(&verdict, "%s: too large an RMS error", igh_operand_name(output));
  bool passed = igh_attention_judge_pass(run, pass_of(output), &report);
  cr_expect(!passed && strstr(report.data, verdict.data), "no '%s' in:\n%s", verdict.data,
            report.data);
}

Test(judge, fails_tf32_in_either_product_of_a_long_sum) {
  for (int i = 0; i < 4; i++) {
    igh_attention *run = run_long_sum(IG_F32, sums[i], 4096);
    for (igt_flaw flaw = IGT_TF32_PRODUCTS; flaw <= IGT_TF32_WEIGHTED; flaw++) {
      igt_fused(run, pass_of(sums[i]), flaw);
      expect_only_rms_wrong(run, sums[i]);
    }
    igh_attention_free(run);
  }
}

Test(judge, fails_one_row_of_a_long_sum_that_is_5_percent_off) {
  for (int i = 0; i < 4; i++) {
    igh_attention *run = run_long_sum(IG_BF16, sums[i], 16384);
    igh_tensor *tensor = &run->tensors[sums[i]];
    for (int64_t x = tensor->count - run->c.dim; x < tensor->count; x++) {
      igh_tensor_set(tensor, x, 1.05 * igh_tensor_get(tensor, x));
    }
    expect_only_rms_wrong(run, sums[i]);
    igh_attention_free(run);
  }
}

/* With V = 1, O is 1. */
Test(judge, fails_a_long_sum_of_one_sign_that_has_drifted) {
  igh_attention_case c = plain_case(IG_F16, 1, 1 << 17);
  c.dim = 1;
  c.operands[IGH_V].mean = 1;
  igh_attention *run = igh_attention_new(IG_CPU, &c);
  igt_fused(run, IGH_FORWARD, IGT_NO_FLAW);
  igh_text report = {0};
  cr_expect(igh_attention_judge_pass(run, IGH_FORWARD, &report), "%s", report.data);
  igh_tensor_set(&run->tensors[IGH_O], 0, 0.994);
  expect_only_rms_wrong(run, IGH_O);
  igh_attention_free(run);
}

/* Beside such a bias f32 keeps no fraction of a score. */
Test(judge, holds_no_row_to_the_rms_bound_whose_scores_f32_cannot_hold) {
  for (int type = 0; type < 3; type++) {
    igh_attention_case c = plain_case(dtypes[type], 3, 300);
    c.operands[IGH_BIAS] = (igh_operand_case){.present = true, .wide = true, .mean = -0x1p24};
    expect_passed(c);
  }
}

static igh_attention *run_with_every_output(void) {
  igh_attention_case c = plain_case(IG_BF16, 6, 4);
  c.options.mask = IG_MASK_CAUSAL;
  for (int operand = IGH_SINK; operand < IGH_OPERANDS; operand++)
    c.operands[operand].present = operand != IGH_KEY_RANGES; /* they would hide the last row */
  igh_attention *run = igh_attention_new(IG_CPU, &c);
  igh_text report = {0};
  cr_assert(igh_attention_run(run, &report) && igh_attention_judge(run, &report), "%s",
            report.data);
  return run;
}

static void expect_wrong(igh_attention *run, igh_operand output, int64_t index, double value) {
  igh_tensor *tensor = &run->tensors[output];
  double right = igh_tensor_get(tensor, index);
  igh_tensor_set(tensor, index, value);
  igh_text report = {0};
  cr_expect(!igh_attention_judge(run, &report) && strstr(report.data, ": 1 wrong") &&
                strstr(report.data, igh_operand_name(output)) == report.data,
            "%s of %g for %g: %s", igh_operand_name(output), value, right, report.data);
  igh_tensor_set(tensor, index, right);
}

Test(judge, fails_one_bad_element_of_any_output) {
  igh_attention *run = run_with_every_output();
  for (igh_operand output = IGH_FIRST_OUTPUT; output < IGH_OPERANDS; output++) {
    if (output == IGH_KEY_WEIGHTS) continue; /* judged_top_k.c has those */
    int64_t last = run->tensors[output].count - 1;
    expect_wrong(run, output, last, NAN);
    expect_wrong(run, output, last, INFINITY);
    expect_wrong(run, output, last, -INFINITY);
    expect_wrong(run, output, last, igh_tensor_get(&run->tensors[output], last) + 0.25);
  }
  /* Query 0 sees no key. */
  expect_wrong(run, IGH_O, 0, 1e-30);
  expect_wrong(run, IGH_DQ, 0, 1e-30);
  expect_wrong(run, IGH_MAX_LOGIT, 0, -1e38);
  igh_attention_free(run);
}

Test(harness, says_where_bits_differ) {
  igh_attention *got = run_with_every_output();
  igh_attention *want = run_with_every_output();
  igh_text report = {0};
  cr_expect(igh_attention_same_bits(got, want, &report), "%s", report.data);
  for (int64_t i = 3 * 64 + 8; i < 3 * 64 + 16; i++) igh_tensor_set(&got->tensors[IGH_DK], i, 99);
  cr_expect(!igh_attention_same_sequences(got, want, &report));
  cr_expect(!igh_attention_same_bits(got, want, &report));
  cr_expect(strstr(report.data,
                   "dk: 8 wrong (0 NaN, 0 zero) in batch 0 (1/1) row 3 (1/4) "
                   "head 0 (1/1) column 8-15 (8/64)"),
            "%s", report.data);
  igh_attention_free(got);
  igh_attention_free(want);
}

Test(harness, sees_stray_writes) {
  igh_attention *run = run_with_every_output();
  const igh_workspace *workspace = &run->workspaces[IGH_BACKWARD];
  ((char *)run->attention.o.data)[-1] = 0;
  ((char *)run->attention.k.data)[0] ^= 1;
  workspace->data[workspace->bytes] = 0;
  igh_text report = {0};
  cr_expect(!igh_attention_collect(run, &report));
  cr_expect_str_eq(report.data,
                   "k: an input was written\no: written outside its elements\n"
                   "backward: written outside the workspace\n");
  igh_attention_free(run);
}
