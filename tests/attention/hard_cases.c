/* Inputs that have broken attention kernels, with results that are known without the reference. */
#include <math.h>

#include "fuzz/harness/element.h"
#include "tests/attention/support.h"

IGT_SUITE(hard_cases);
IGT_LARGE_SUITE(hard_cases_large);

enum { MOST_QUERIES = 6 };

/* Sets row i of a tensor of one sequence and head to first + i * step. */
static void set_rows(igh_attention *run, igh_operand operand, double first, double step) {
  igh_tensor *tensor = &run->tensors[operand];
  for (int64_t i = 0; i < tensor->count; i++) {
    int64_t row = i / run->c.dim;
    igh_tensor_set(tensor, i, first + (double)row * step);
  }
  igh_tensor_upload(tensor);
}

static void expect_values(const igh_attention *run, igh_operand operand, int64_t first,
                          int64_t count, double want, double allowed) {
  igh_text report = {0};
  for (int64_t i = first; i < first + count && !report.length; i++) {
    double got = igh_tensor_get(&run->tensors[operand], i);
    if (got == want || fabs(got - want) <= allowed) continue;
    igh_say(&report, "%s[%ld] is %g, not %g\n", igh_operand_name(operand), (long)i, got, want);
  }
  igt_expect(!report.length, run, "wrong value", &report);
}

/* With Q = 0 and V[j] = j + 1, O is the mean of the visible j + 1; 0 marks a row with no key. */
static void check_means(igh_attention_case c, const double means[static MOST_QUERIES]) {
  igh_attention *run = igh_attention_new(igt_backend(), &c);
  set_rows(run, IGH_Q, 0, 0);
  set_rows(run, IGH_V, 1, 1);
  igt_finish(run);
  for (int64_t i = 0; i < c.seq_q && i < MOST_QUERIES; i++) {
    expect_values(run, IGH_O, i * c.dim, c.dim, means[i], means[i] * igh_epsilon(c.dtype));
    if (means[i] != 0) continue;
    expect_values(run, IGH_LSE, i, 1, -INFINITY, 0);
    expect_values(run, IGH_DQ, i * c.dim, c.dim, 0, 0);
  }
  igt_expect_accurate(run);
  igh_attention_free(run);
}

static void check_mask_corners(const igt_variant *variant) {
  igh_attention_case c = igt_case(variant, 2, 5);
  c.options.mask = IG_MASK_CAUSAL;
  check_means(c, (double[MOST_QUERIES]){2.5, 3});
  c.seq_q = 5;
  c.seq_k = 2;
  check_means(c, (double[MOST_QUERIES]){0, 0, 0, 1, 1.5});
  c.seq_q = c.seq_k = 6;
  c.options = (ig_attention){.mask = IG_MASK_WINDOW, .window_left = 2};
  check_means(c, (double[MOST_QUERIES]){1, 1.5, 2, 3, 4, 5});
}

/* Tile padding that scored 0 would outweigh every real key. */
static void check_low_logits(const igt_variant *variant) {
  igh_attention_case c = igt_case(variant, 192, 192);
  c.operands[IGH_Q].mean = 4;
  c.operands[IGH_K].mean = -4;
  igh_attention *run = igt_run(&c);
  expect_values(run, IGH_LSE, 0, c.seq_q, log(192) - 16 * sqrt((double)c.dim), 1e-3);
  igt_expect_accurate(run);
  igh_attention_free(run);
}

/* Each row of P sums to 1 only if both passes round the logits alike. */
static void check_high_logits(const igt_variant *variant) {
  igh_attention_case c = igt_case(variant, 256, 256);
  c.operands[IGH_Q].spread = c.operands[IGH_K].spread = 16;
  c.operands[IGH_D_O].mean = 1;
  igh_attention *run = igt_run(&c);
  igh_text report = {0};
  for (int64_t x = 0; x < c.dim && !report.length; x++) {
    double sum = 0;
    for (int64_t j = 0; j < c.seq_k; j++)
      sum += igh_tensor_get(&run->tensors[IGH_DV], j * c.dim + x);
    if (!(fabs(sum - 256) <= 2.56)) igh_say(&report, "column %d of dv sums to %g\n", (int)x, sum);
  }
  igt_expect(!report.length, run, "wrong sum", &report);
  igt_expect_accurate(run);
  igh_attention_free(run);
}

/* An ordered sum must not wait for key tiles that no query sees. */
static void check_unseen_keys(const igt_variant *variant) {
  igh_attention_case c = igt_case(variant, 256, 1024);
  c.heads_q = 8;
  c.heads_k = 2;
  c.options = (ig_attention){.mask = IG_MASK_WINDOW, .window_left = 64};
  igh_attention *run = igt_run(&c);
  expect_values(run, IGH_DK, 0, 704 * c.heads_k * c.dim, 0, 0);
  expect_values(run, IGH_DV, 0, 704 * c.heads_k * c.dim, 0, 0);
  igt_expect_accurate(run);
  igh_attention_free(run);
}

Test(hard_cases, mask_corners_extreme_logits_and_unseen_keys) {
  for (int v = 0; v < IGT_VARIANTS; v++) {
    check_mask_corners(&igt_variants[v]);
    check_low_logits(&igt_variants[v]);
    check_high_logits(&igt_variants[v]);
    check_unseen_keys(&igt_variants[v]);
  }
}

Test(hard_cases, inputs_shared_through_zero_strides) {
  static const igh_operand inputs[] = {IGH_Q, IGH_K, IGH_V, IGH_D_O};
  for (size_t i = 0; i < IGT_COUNT(inputs); i++) {
    for (int axis = 0; axis < 3; axis++) {
      igh_attention_case c = igt_case(&igt_variants[(i + axis) % IGT_VARIANTS], 32, 32);
      c.sequences = c.heads_k = 2;
      c.heads_q = 4;
      c.operands[inputs[i]].layout.broadcast = 1U << axis;
      igt_check(&c);
    }
  }
}

/* One key has all the weight. Scratch that pads each row to a tile passes 2^31 elements here. */
Test(hard_cases_large, many_sequences_of_one_token) {
  igh_attention_case c = {.dtype = IG_BF16,
                          .sequences = 8300,
                          .seq_q = 1,
                          .seq_k = 1,
                          .heads_q = 16,
                          .heads_k = 16,
                          .dim = 128};
  igh_attention *run = igt_run(&c);
  const igh_tensor *t = run->tensors;
  cr_expect_eq(igh_tensor_first_difference(&t[IGH_O], &t[IGH_V]), -1, "o is not v");
  cr_expect_eq(igh_tensor_first_difference(&t[IGH_DV], &t[IGH_D_O]), -1, "dv is not d_o");
  expect_values(run, IGH_DQ, 0, t[IGH_DQ].count, 0, 1e-3);
  expect_values(run, IGH_DK, 0, t[IGH_DK].count, 0, 1e-3);
  igh_attention_free(run);
}

Test(hard_cases_large, more_sequences_or_heads_than_a_grid_axis_holds) {
  igh_attention_case c = igt_case(&igt_variants[0], 2, 2);
  c.sequences = 65536;
  igt_check(&c);
  c.sequences = 1;
  c.heads_q = c.heads_k = 65536;
  igt_check(&c);
}

Test(hard_cases, keys_without_query_heads_get_zero_gradients) {
  for (int v = 0; v < IGT_VARIANTS; v++) {
    igh_attention_case c = igt_case(&igt_variants[v], 65, 149);
    c.heads_q = 0;
    igh_attention *run = igt_run(&c);
    expect_values(run, IGH_DK, 0, c.seq_k * c.dim, 0, 0);
    expect_values(run, IGH_DV, 0, c.seq_k * c.dim, 0, 0);
    igh_attention_free(run);
  }
}
