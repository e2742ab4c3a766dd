/* Inputs that have broken attention kernels, with results that are known without the reference. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "fuzz/harness/attention_exact.h"
#include "fuzz/harness/attention_rms.h"
#include "support/element.h"
#include "tests/attention/values.h"

enum { MOST_QUERIES = 7 };

static double row_plus_one(int64_t row, int64_t column) {
  (void)column;
  return (double)row + 1;
}

/* With Q = 0 and V[j] = j + 1, O is the mean of the visible j + 1; 0 marks a row with no key. */
static void check_means(igh_attention_case c, const double means[static MOST_QUERIES]) {
  igh_attention *run = igh_attention_new(igt_backend(), &c);
  igt_set(run, IGH_Q, igt_zeros);
  igt_set(run, IGH_V, row_plus_one);
  igt_finish(run);
  for (int64_t i = 0; i < c.seq_q && i < MOST_QUERIES; i++) {
    double allowed = means[i] * (igh_epsilon(c.dtype) + 4 * FLT_EPSILON);
    igt_expect_values(run, IGH_O, i * c.dim, c.dim, means[i], allowed);
    if (means[i] == 0) igt_expect_masked_rows(run, i, 1);
  }
  igt_expect_accurate(run);
  igh_attention_free(run);
}

static void check_mask_corners(igh_attention_case c) {
  c.options.mask = IG_MASK_CAUSAL;
  c.seq_q = 2;
  c.seq_k = 5;
  check_means(c, (double[MOST_QUERIES]){2.5, 3});
  c.seq_q = 5;
  c.seq_k = 2;
  check_means(c, (double[MOST_QUERIES]){0, 0, 0, 1, 1.5});

  igh_attention_case both = c;
  both.sequences = 2;
  both.seq_q = both.seq_k = 7;
  both.cu_seqlens_q = (const int64_t[]){0, 2, 7};
  both.cu_seqlens_k = (const int64_t[]){0, 5, 7};
  check_means(both, (double[MOST_QUERIES]){2.5, 3, 0, 0, 0, 1, 1.5});
  both.options.align = IG_ALIGN_TOP_LEFT;
  check_means(both, (double[MOST_QUERIES]){1, 1.5, 1, 1.5, 1.5, 1.5, 1.5});

  c.seq_q = c.seq_k = 6;
  c.options.mask = IG_MASK_WINDOW;
  c.options.window_left = 2;
  check_means(c, (double[MOST_QUERIES]){1, 1.5, 2, 3, 4, 5});
  c.options.window_left = 0;
  c.options.window_right = c.options.sink_tokens = 1;
  check_means(c, (double[MOST_QUERIES]){1.5, 2, 8 / 3.0, 10 / 3.0, 4, 3.5});
}

/* A bias keeps only the first `kept` queries and keys; the larger case hides whole tiles. */
static void check_masked_rows(const igt_variant *variant, int64_t rows, int64_t kept, bool sink) {
  igh_attention_case c = igt_case(variant, rows, rows);
  c.operands[IGH_SINK].present = c.operands[IGH_D_SINK].present = sink;
  c.operands[IGH_BIAS].present = c.operands[IGH_D_BIAS].present = true;
  igh_attention *run = igh_attention_new(igt_backend(), &c);
  igh_tensor *bias = &run->tensors[IGH_BIAS];
  for (int64_t i = 0; i < bias->count; i++) {
    igh_tensor_set(bias, i, i / rows < kept && i % rows < kept ? 0 : -INFINITY);
  }
  igh_tensor_upload(bias);
  igt_finish(run);
  igt_expect_masked_rows(run, kept, rows - kept);
  igt_expect_unseen_keys(run, kept, rows - kept);
  igt_expect_accurate(run);
  igh_attention_free(run);
}

/* An ordered sum must not wait for key tiles that no query sees. */
static void check_unseen_keys(igh_attention_case c, bool packed) {
  c.seq_q = 256;
  c.seq_k = 1024;
  c.options.mask = IG_MASK_WINDOW;
  c.options.window_left = 64;
  c.cu_seqlens_q = packed ? (const int64_t[]){0, 256} : NULL;
  c.cu_seqlens_k = packed ? (const int64_t[]){0, 1024} : NULL;
  igh_attention *run = igt_run(&c);
  igt_expect_unseen_keys(run, 0, 704);
  igt_expect_accurate(run);
  igh_attention_free(run);
}

static void check_keys_without_query_heads(const igt_variant *variant) {
  igh_attention_case c = igt_case(variant, 65, 149);
  c.heads_q = 0;
  const igh_attention_case cases[] = {c, igt_with_blocks(c, 1, 1, 0), igt_with_ranges(c, 1, 0)};
  for (size_t i = 0; i < IGT_COUNT(cases); i++) {
    igh_attention *run = igt_run(&cases[i]);
    igt_expect_unseen_keys(run, 0, c.seq_k);
    igh_attention_free(run);
  }
}

IGT_TEST(mask_corners_masked_rows_and_unseen_keys) {
  igt_set_walk(IGT_WIDE_ROWS_TOO(IG_F16, IG_F16));
  IGT_EACH_VARIANT(variant) {
    IGT_EACH_TIER(tier) { check_mask_corners(igt_in_tier(igt_case(variant, 0, 0), tier)); }
    for (int packed = 0; packed < 2; packed++) {
      ig_tier tier = igt_tier_in_turn(variant, packed);
      check_unseen_keys(igt_in_tier(igt_case(variant, 0, 0), tier), packed);
    }
    check_keys_without_query_heads(variant);
    check_masked_rows(variant, 8, 4, false);
    check_masked_rows(variant, 8, 4, true);
    check_masked_rows(variant, 140, 4, false);
  }
  igh_attention_case grouped = igt_bf16_case(64, 0, 0);
  grouped.heads_q = 8;
  grouped.heads_k = 2;
  check_unseen_keys(grouped, false);
  check_unseen_keys(grouped, true);
}

/* Tile padding that scored 0 would outweigh every real key. */
static void check_low_logits(igh_attention_case c) {
  c.operands[IGH_Q].mean = 4;
  c.operands[IGH_K].mean = -4;
  igh_attention *run = igt_run(&c);
  double lse = log((double)c.seq_k) - 16 * sqrt((double)c.dim);
  igt_expect_values(run, IGH_LSE, 0, c.seq_q, lse, 1e-3);
  igt_expect_accurate(run);
  igh_attention_free(run);
}

/* Each row of P sums to 1 only if both passes round the logits alike. */
static void check_high_logits(igh_attention_case c) {
  c.operands[IGH_Q].spread = c.operands[IGH_K].spread = 16;
  c.operands[IGH_D_O].mean = 1;
  igh_attention *run = igt_run(&c);
  igh_text report = {0};
  for (int64_t x = 0; x < c.dim && !report.length; x++) {
    double sum = 0;
    for (int64_t j = 0; j < c.seq_k; j++) {
      sum += igh_tensor_get(&run->tensors[IGH_DV], j * c.dim + x);
    }
    if (fabs(sum / (double)c.seq_q - 1) <= 0.01) continue;
    igh_say(&report, "column %d of dv sums to %g\n", (int)x, sum);
  }
  igt_expect(!report.length, run, "wrong sum", &report);
  igt_expect_accurate(run);
  igh_attention_free(run);
}

static igh_attention *run_sink_range(igh_attention_case c) {
  static const double sinks[] = {-INFINITY, 0.5, 100, 1e30};
  c.heads_q = c.heads_k = 4;
  c.operands[IGH_SINK].present = c.operands[IGH_D_SINK].present = true;
  igh_attention *run = igh_attention_new(igt_backend(), &c);
  for (int head = 0; head < 4; head++) igh_tensor_set(&run->tensors[IGH_SINK], head, sinks[head]);
  igh_tensor_upload(&run->tensors[IGH_SINK]);
  igt_finish(run);
  igt_expect_values(run, IGH_D_SINK, 0, 1, 0, 0);
  for (int64_t head = 2; head < 4; head++) {
    igt_expect_values(run, IGH_LSE, head * c.seq_q, c.seq_q, sinks[head], sinks[head] * 1e-6);
    for (int64_t i = 0; i < c.seq_q; i++) {
      igt_expect_values(run, IGH_O, (i * 4 + head) * c.dim, c.dim, 0, 1e-30);
    }
  }
  igt_expect_accurate(run);
  return run;
}

static void check_sink_range(igh_attention_case c) {
  igh_attention_free(run_sink_range(c));
  c.seq_q = 20;
  for (int has_rows = 0; has_rows < 2; has_rows++) {
    c.seq_k = has_rows ? 128 : 0;
    c.seqlens_k = has_rows ? (const int64_t[]){0} : NULL;
    igh_attention *run = run_sink_range(c);
    igt_expect_masked_rows(run, 0, c.seq_q);
    igh_attention_free(run);
  }
}

IGT_TEST(extreme_logits_and_sinks) {
  igt_set_walk(IGT_USUAL_ROWS(IG_BF16, IG_F32));
  IGT_EACH_VARIANT(variant) {
    IGT_EACH_TIER(tier) {
      /* One tier of each variant has all the queries. */
      bool whole = tier == igt_tier_in_turn(variant, 0);
      check_low_logits(igt_in_tier(igt_case(variant, whole ? 192 : 21, whole ? 192 : 133), tier));
      check_high_logits(igt_in_tier(igt_case(variant, whole ? 256 : 32, 256), tier));
      check_sink_range(igt_in_tier(igt_case(variant, whole ? 128 : 20, 128), tier));
    }
  }
}

enum { SINK_WINDOW = 32 };

/* The inputs of one sequence and head, as rows of doubles. */
typedef struct {
  double *q, *k, *v, *d_o;
  double sink;
} head_inputs;

static double *rows_of(const igh_attention *run, igh_operand operand, int64_t sequence,
                       int64_t head) {
  const igh_tensor *tensor = &run->tensors[operand];
  const int64_t *shape = tensor->view.shape;
  double *rows = igh_calloc(shape[1] * shape[3], sizeof *rows);
  for (int64_t i = 0; i < shape[1] * shape[3]; i++) {
    int64_t row = (sequence * shape[1] + i / shape[3]) * shape[2] + head;
    rows[i] = igh_tensor_get(tensor, row * shape[3] + i % shape[3]);
  }
  return rows;
}

typedef struct {
  double value;
  double error;   /* what may add up from row to row */
  double squares; /* of each row's bound on what is independent */
} sink_truth;

/* Subtracts the sink's weight times dO . O. If all keys are equal, each weight is 1 before the
 * division, so O is known to f32, and with it the value that is stored. Otherwise the roundings of
 * the weights and of O are unknown. */
static void add_sink_row(const igh_attention_case *c, const head_inputs *in, int64_t i,
                         bool equal_keys, sink_truth *truth) {
  const int64_t dim = c->dim;
  const int64_t first = i < SINK_WINDOW ? 0 : i - SINK_WINDOW;
  const double *d_o = in->d_o + i * dim;
  const double scale = 1 / sqrt((double)dim);
  const double rounding = equal_keys ? 0 : igh_epsilon(c->dtype) / 2;
  double weights[SINK_WINDOW + 1];
  double sum = exp(in->sink);
  double score_error = 0;
  for (int64_t j = first; j <= i; j++) {
    igh_dot score = igh_dot_of(in->q + i * dim, in->k + j * dim, dim);
    sum += weights[j - first] = exp(scale * score.value);
    score_error = fmax(score_error, 4 * FLT_EPSILON * scale * score.terms);
  }
  const double share = exp(in->sink) / sum;
  const double lse_error = 4 * FLT_EPSILON * (1 + fabs(log(sum)));
  double unknown = 0;
  for (int64_t j = first; j <= i; j++) {
    double d_weight = igh_dot_of(d_o, in->v + j * dim, dim).value;
    unknown += (rounding + score_error) * weights[j - first] / sum * fabs(d_weight);
  }
  double delta = 0;
  for (int64_t x = 0; x < dim; x++) {
    igh_dot o = {0};
    for (int64_t j = first; j <= i; j++) {
      o.value += weights[j - first] / sum * in->v[j * dim + x];
      o.terms += weights[j - first] / sum * fabs(in->v[j * dim + x]);
    }
    double stored = equal_keys ? igh_round(c->dtype, o.value) : o.value;
    /* The f32 value may lie on the other side of a tie. */
    double reach = 8 * FLT_EPSILON * o.terms;
    double doubt = equal_keys ? fmax(igh_round(c->dtype, o.value + reach) - stored,
                                     stored - igh_round(c->dtype, o.value - reach))
                              : reach;
    delta += d_o[x] * stored;
    truth->error += 8 * FLT_EPSILON * share * fabs(d_o[x] * stored);
    unknown += fabs(d_o[x]) * (doubt + rounding * fabs(stored));
  }
  truth->value -= share * delta;
  truth->error += share * fabs(delta) * (lse_error + score_error);
  truth->squares += share * unknown * share * unknown;
}

static sink_truth sink_gradient_of(const igh_attention *run, int64_t head, bool equal_keys) {
  const igh_attention_case *c = &run->c;
  const int64_t head_k = head / (c->heads_q / c->heads_k);
  sink_truth truth = {0};
  for (int64_t sequence = 0; sequence < c->sequences; sequence++) {
    head_inputs in = {rows_of(run, IGH_Q, sequence, head), rows_of(run, IGH_K, sequence, head_k),
                      rows_of(run, IGH_V, sequence, head_k), rows_of(run, IGH_D_O, sequence, head),
                      igh_tensor_get(&run->tensors[IGH_SINK], head)};
    for (int64_t i = 0; i < c->seq_q; i++) add_sink_row(c, &in, i, equal_keys, &truth);
    free(in.q);
    free(in.k);
    free(in.v);
    free(in.d_o);
  }
  return truth;
}

/* The judge takes the run's own O and LSE. This takes only the inputs. */
static void check_sink_gradient(igh_attention_case c, bool equal_keys) {
  c.options.mask = IG_MASK_WINDOW;
  c.options.window_left = SINK_WINDOW;
  c.operands[IGH_SINK].present = c.operands[IGH_D_SINK].present = true;
  c.operands[IGH_K].mean = equal_keys ? 0x1p-4 : 0;
  igh_attention *run = igt_run(&c);
  for (int64_t head = 0; head < c.heads_q; head++) {
    sink_truth truth = sink_gradient_of(run, head, equal_keys);
    igt_expect_values(run, IGH_D_SINK, head, 1, truth.value,
                      truth.error + IGH_DEVIATIONS * sqrt(truth.squares));
  }
  igt_check_last_alone(run);
  igh_attention_free(run);
}

/* Terms of one sign round alike, which piles their errors up. */
static void check_sink_gradients(igh_attention_case c) {
  check_sink_gradient(c, false);
  check_sink_gradient(c, true);
  c.operands[IGH_V].mean = c.operands[IGH_D_O].mean = 0.7;
  check_sink_gradient(c, true);
}

IGT_TEST(the_sink_gradient_is_exact_to_f32) {
  igt_set_walk(IGT_WIDE_ROWS_TOO(IG_F16, IG_BF16));
  IGT_EACH_VARIANT(variant) {
    igh_attention_case c = igt_in_tier(igt_case(variant, 75, 75), igt_tier_in_turn(variant, 0));
    c.sequences = c.heads_q = 2;
    check_sink_gradients(c);
  }
}

IGT_LARGE_TEST(the_sink_gradient_of_many_rows_is_exact_to_f32) {
  igh_attention_case c = igt_bf16_case(128, 1024, 1024);
  c.sequences = c.heads_k = 4;
  c.heads_q = 28;
  check_sink_gradients(c);
}
