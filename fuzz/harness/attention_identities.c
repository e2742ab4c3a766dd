/* What holds of attention whatever its logits are, because each row's weights sum to 1. No check
 * here computes a logit or calls the reference, so none shares a fault with either. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "fuzz/harness/attention_exact.h"
#include "support/element.h"
#include "support/vectors.h"

/* What the inputs say of one row of q. */
typedef struct {
  int64_t keys;        /* that it sees */
  double weight_error; /* in the sum of its weights */
  double d_s_size;     /* bounds dP and D, and so half the sum of |dS| */
} row_facts;

typedef struct {
  const igh_attention *run;
  int64_t dim_v, group, rows;
  double rounding, underflow; /* of P or dS: relative, and absolute */
  row_facts *facts;
  igh_text *report;
} checker;

static double get(const checker *c, igh_operand operand, int64_t index) {
  return igh_tensor_get(&c->run->tensors[operand], index);
}

static double norm(const checker *c, igh_operand operand, int64_t row) {
  enum { AT_ONCE = 128 };
  const igh_tensor *tensor = &c->run->tensors[operand];
  double sum = 0;
  for (int64_t x = 0; x < c->dim_v; x += AT_ONCE) {
    double values[AT_ONCE];
    const int64_t count = c->dim_v - x < AT_ONCE ? c->dim_v - x : AT_ONCE;
    igh_load_many(tensor->view.dtype, tensor->host, row * c->dim_v + x, count, values);
    sum += igh_dot_of(values, values, count).value;
  }
  return sqrt(sum);
}

static int64_t key_row(const checker *c, int64_t sequence, int64_t head_k, int64_t j) {
  return igh_stored_key(c->run, sequence, j) * c->run->c.heads_k + head_k;
}

static double sum_error(int64_t terms) { return FLT_EPSILON * (4 + (double)terms / 2); }

static void find_facts(checker *c) {
  const igh_attention *run = c->run;
  const int64_t key_rows = run->tensors[IGH_K].count / run->c.dim;
  double *value_norms = igh_calloc(key_rows, sizeof *value_norms);
  /* Only the bounds of gradients need them. */
  for (int64_t row = 0; row < key_rows && !run->c.forward_only; row++) {
    value_norms[row] = norm(c, IGH_V, row);
  }
#pragma omp parallel for if (c->rows * run->c.seq_k >= 1 << 20)
  for (int64_t row = 0; row < c->rows; row++) {
    const igh_query query = igh_query_of_row(run, row);
    if (query.sequence < 0) continue;
    row_facts *facts = &c->facts[row];
    for (int64_t j = 0; j < run->keys.spans[query.sequence].count; j++) {
      if (!igh_sees(run, query, j)) continue;
      facts->keys++;
      facts->d_s_size = igh_max(facts->d_s_size,
                                value_norms[key_row(c, query.sequence, query.head / c->group, j)]);
    }
    facts->weight_error = c->rounding + (double)facts->keys * c->underflow + sum_error(facts->keys);
    if (run->c.forward_only || !facts->keys) continue;
    facts->d_s_size *= norm(c, IGH_D_O, row);
    /* The backward's weights come from an f32 LSE, but never from a large one alone. */
    facts->weight_error +=
        4 * FLT_EPSILON * (8 + fmin(fabs(get(c, IGH_LSE, query.statistic)), IGH_LARGE_LSE));
  }
  free(value_norms);
}

/* A sum of stored elements, and how far storing them may have moved it. */
typedef struct {
  double value, error;
} stored_sum;

static void add_stored(const checker *c, igh_operand operand, int64_t index, stored_sum *sum) {
  const ig_dtype dtype = c->run->tensors[operand].view.dtype;
  const double value = get(c, operand, index);
  sum->value += value;
  sum->error += fabs(value) * igh_epsilon(dtype) / 2 + fmax(igh_tiniest(dtype), FLT_MIN);
}

static bool expect(const checker *c, const char *what, int64_t index, stored_sum got, double want,
                   double allowed) {
  allowed += got.error;
  if (isfinite(got.value) && fabs(got.value - want) <= allowed) return true;
  igh_say(c->report, "%s %" PRId64 " is %.9g; want %.9g +- %.3g\n", what, index, got.value, want,
          allowed);
  return false;
}

/* Whether column 0 of V or dO is 1 in every row that a sequence uses. */
static bool has_ones(const checker *c, igh_operand operand) {
  const igh_tensor *tensor = &c->run->tensors[operand];
  for (int64_t row = 0; row < tensor->count / c->dim_v; row++) {
    const int64_t token = row / tensor->view.shape[2];
    const int64_t owner =
        operand == IGH_V ? igh_first_user(c->run, token).sequence : c->run->queries.owners[token];
    if (owner < 0) continue;
    if (igh_tensor_get(tensor, row * c->dim_v) != 1) return false;
  }
  return true;
}

static bool o_is_one(const checker *c) {
  for (int64_t row = 0; row < c->rows; row++) {
    stored_sum o = {0};
    add_stored(c, IGH_O, row * c->dim_v, &o);
    const row_facts *facts = &c->facts[row];
    if (!expect(c, "with V = 1, O of row", row, o, facts->keys > 0, facts->weight_error))
      return false;
  }
  return true;
}

/* Of the sum of one row's dS. D comes from an O that was rounded after its weights were. */
static double d_s_error(const checker *c, const row_facts *facts) {
  const double relative = facts->weight_error + 3 * c->rounding + 2 * sum_error(c->dim_v);
  return 2 * facts->d_s_size * relative + (double)facts->keys * c->underflow;
}

/* The rows of q that share a sequence and a KV head. */
typedef struct {
  int64_t sequence, head_k, count;
} row_group;

static int64_t member(const checker *c, row_group group, int64_t at) {
  return igh_query_at(c->run, group.sequence, group.head_k * c->group + at % c->group,
                      at / c->group)
      .row;
}

static stored_sum sum_over_keys(const checker *c, igh_operand operand, row_group group) {
  const int64_t width = c->run->tensors[operand].view.shape[3];
  stored_sum sum = {0};
  for (int64_t j = 0; j < c->run->keys.spans[group.sequence].count; j++) {
    if (igh_stored_key(c->run, group.sequence, j) < 0) continue;
    add_stored(c, operand, key_row(c, group.sequence, group.head_k, j) * width, &sum);
  }
  return sum;
}

static bool dv_counts_rows(const checker *c, row_group group) {
  double rows = 0;
  double allowed = 0;
  for (int64_t at = 0; at < group.count; at++) {
    const row_facts *facts = &c->facts[member(c, group, at)];
    rows += facts->keys > 0;
    allowed += facts->weight_error + sum_error(group.count);
  }
  return expect(c, "with dO = 1, the sum of dV in sequence", group.sequence,
                sum_over_keys(c, IGH_DV, group), rows, allowed);
}

/* Each row of dS sums to 0, and dK is dS^T Q. */
static bool dk_sums_to_zero(const checker *c, row_group group) {
  const igh_attention_case *of = &c->run->c;
  const double scale = of->options.scale != 0 ? fabs(of->options.scale) : 1 / sqrt((double)of->dim);
  double allowed = 0;
  double most = 0;
  for (int64_t at = 0; at < group.count; at++) {
    const int64_t row = member(c, group, at);
    const row_facts *facts = &c->facts[row];
    const double q = scale * fabs(get(c, IGH_Q, row * of->dim));
    allowed += q * (d_s_error(c, facts) + 2 * facts->d_s_size * sum_error(group.count));
    most += q * 2 * facts->d_s_size;
  }
  const stored_sum sum = sum_over_keys(c, IGH_DK, group);
  const bool may_overflow = most > igh_largest(c->run->tensors[IGH_DK].view.dtype);
  if (may_overflow && !isfinite(sum.value)) return true;
  return expect(c, "the sum of dK in sequence", group.sequence, sum, 0, allowed);
}

/* The gradient of such a row is the sum of several keys'. */
static bool shares_a_row(const igh_attention *run, int64_t sequence) {
  for (int64_t j = 0; j < run->keys.spans[sequence].count; j++) {
    const int64_t stored = igh_stored_key(run, sequence, j);
    if (stored >= 0 && igh_next_user(run, igh_first_user(run, stored)).sequence >= 0) return true;
  }
  return false;
}

static bool key_gradients_add_up(const checker *c) {
  const igh_attention *run = c->run;
  const bool counts_rows = has_ones(c, IGH_D_O);
  const bool cancels = !run->grads.d_lse.ndim && run->attention.softcap == 0;
  for (int64_t index = 0; index < run->c.sequences * run->c.heads_k; index++) {
    const int64_t sequence = index / run->c.heads_k;
    if (shares_a_row(run, sequence)) continue;
    const row_group group = {sequence, index % run->c.heads_k,
                             run->queries.spans[sequence].count * c->group};
    if (counts_rows && !dv_counts_rows(c, group)) return false;
    if (cancels && !dk_sums_to_zero(c, group)) return false;
  }
  return true;
}

/* A row of d_bias is one row of dS, or the sum of several. */
static bool d_bias_rows_sum_to_zero(const checker *c) {
  const igh_tensor *d_bias = &c->run->tensors[IGH_D_BIAS];
  const int64_t width = d_bias->view.shape[3];
  const int64_t bias_rows = d_bias->count / width;
  double *allowed = igh_calloc(bias_rows, sizeof *allowed);
  for (int64_t row = 0; row < c->rows; row++) {
    const row_facts *facts = &c->facts[row];
    if (!facts->keys) continue;
    allowed[igh_bias_index(c->run, igh_query_of_row(c->run, row), 0) / width] +=
        d_s_error(c, facts) + 2 * facts->d_s_size * sum_error(c->rows / bias_rows);
  }
  bool right = true;
  for (int64_t row = 0; row < bias_rows && right; row++) {
    stored_sum sum = {0};
    for (int64_t j = 0; j < width; j++) add_stored(c, IGH_D_BIAS, row * width + j, &sum);
    right = expect(c, "the sum of d_bias in row", row, sum, 0, allowed[row]);
  }
  free(allowed);
  return right;
}

/* It is under half of LSE's last place, or where LSE is small, of that of its two terms. */
static bool lse_low_is_a_remainder(const checker *c) {
  for (int64_t i = 0; i < c->run->tensors[IGH_LSE_LOW].count; i++) {
    const double lse = get(c, IGH_LSE, i);
    const double allowed = lse == -INFINITY ? 0 : FLT_EPSILON * (fabs(lse) / 2 + 32);
    if (!expect(c, "lse_low", i, (stored_sum){get(c, IGH_LSE_LOW, i), 0}, 0, allowed)) return false;
  }
  return true;
}

static bool weights_sum_to_one(checker *c) {
  const igh_attention *run = c->run;
  find_facts(c);
  if (has_ones(c, IGH_V) && !o_is_one(c)) return false;
  if (run->c.forward_only || run->c.accumulate) return true;
  if (!key_gradients_add_up(c)) return false;
  return !run->tensors[IGH_D_BIAS].count || run->grads.d_lse.ndim || d_bias_rows_sum_to_zero(c);
}

bool igh_attention_keeps_identities(const igh_attention *run, igh_text *report) {
  const igh_attention_case *of = &run->c;
  if (!run->tensors[IGH_Q].count) return true;
  checker c = {.run = run,
               .dim_v = igh_axis_extent(of, IGH_AXIS_DIM_V),
               .group = of->heads_q / of->heads_k,
               .rows = run->tensors[IGH_Q].count / of->dim,
               .rounding = igh_epsilon(of->dtype) / 2,
               .underflow = fmax(igh_tiniest(of->dtype) / 2, FLT_MIN),
               .report = report};
  if (!lse_low_is_a_remainder(&c)) return false;
  /* A chance under 2^-17 drops nothing, and one under 2^-25 scales nothing in f32. */
  if (run->attention.sink.ndim || of->options.dropout >= 0x1p-25) return true;
  c.facts = igh_calloc(c.rows, sizeof *c.facts);
  const bool right = weights_sum_to_one(&c);
  free(c.facts);
  return right;
}
