/* What holds of attention whatever its logits are, because each row's weights sum to 1. No check
 * here computes a logit or calls the reference, so none shares a fault with either. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "fuzz/harness/attention_ids.h"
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

/* The backward's weights, and key_weights, come from an f32 LSE, but never from a large one alone.
 */
static double lse_error(const checker *c, igh_query query) {
  const double lse = c->run->c.no_lse ? IGH_LARGE_LSE : get(c, IGH_LSE, query.statistic);
  return 4 * FLT_EPSILON * (8 + fmin(fabs(lse), IGH_LARGE_LSE));
}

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
    for (int64_t slot = 0; slot < igh_slots_of(run, query); slot++) {
      const int64_t j = igh_key_in_slot(run, query, slot);
      if (!igh_sees(run, query, j)) continue;
      facts->keys++;
      facts->d_s_size = igh_max(facts->d_s_size,
                                value_norms[key_row(c, query.sequence, query.head / c->group, j)]);
    }
    facts->weight_error = c->rounding + (double)facts->keys * c->underflow + sum_error(facts->keys);
    if (run->c.forward_only || !facts->keys) continue;
    facts->d_s_size *= norm(c, IGH_D_O, row);
    facts->weight_error += lse_error(c, query);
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

static bool key_weights_count_heads(const checker *c) {
  const igh_attention *run = c->run;
  for (int64_t first = 0; first < c->rows; first += c->group) {
    const igh_query query = igh_query_of_row(run, first);
    const int64_t keys = c->facts[first].keys;
    if (!keys) continue;
    stored_sum sum = {0};
    for (int64_t slot = 0; slot < run->c.top_k.slots; slot++) {
      add_stored(c, IGH_KEY_WEIGHTS, igh_first_slot(run, query) + slot, &sum);
    }
    double allowed = 0;
    for (int64_t row = first; row < first + c->group; row++) {
      allowed += sum_error(keys) + sum_error(c->group) + lse_error(c, igh_query_of_row(run, row));
    }
    if (!expect(c, "the sum of key_weights in row", first / c->group, sum, (double)c->group,
                allowed))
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

/* What the first column of dK or dV must sum to over a group's keys. */
typedef struct {
  double value, allowed;
  double most; /* that an element can reach */
} key_sum;

/* The most terms that one key's sum can have. With key_ids, a query can give it several. */
static int64_t terms_of(const checker *c, row_group group) {
  if (!c->run->c.top_k.ids) return group.count;
  int64_t most = 0;
  int64_t *namings = igh_calloc(c->run->keys.spans[group.sequence].count, sizeof *namings);
  for (int64_t at = 0; at < group.count; at += c->group) {
    const igh_query query = igh_query_of_row(c->run, member(c, group, at));
    for (int64_t slot = 0; slot < c->run->c.top_k.slots; slot++) {
      const int64_t j = igh_key_in_slot(c->run, query, slot);
      if (igh_sees(c->run, query, j) && ++namings[j] > most) most = namings[j];
    }
  }
  free(namings);
  return most * c->group;
}

/* With dO = 1, dV counts the rows that see a key. */
static key_sum sum_of_dv(const checker *c, row_group group, int64_t terms) {
  key_sum sum = {0};
  for (int64_t at = 0; at < group.count; at++) {
    const row_facts *facts = &c->facts[member(c, group, at)];
    sum.value += facts->keys > 0;
    sum.allowed += facts->weight_error + sum_error(terms);
  }
  return sum;
}

/* Each row of dS sums to 0, and dK is dS^T Q. */
static key_sum sum_of_dk(const checker *c, row_group group, int64_t terms) {
  const igh_attention_case *of = &c->run->c;
  const double scale = of->options.scale != 0 ? fabs(of->options.scale) : 1 / sqrt((double)of->dim);
  key_sum sum = {0};
  for (int64_t at = 0; at < group.count; at++) {
    const int64_t row = member(c, group, at);
    const row_facts *facts = &c->facts[row];
    const double q = scale * fabs(get(c, IGH_Q, row * of->dim));
    sum.allowed += q * (d_s_error(c, facts) + 2 * facts->d_s_size * sum_error(terms));
    sum.most += q * 2 * facts->d_s_size;
  }
  return sum;
}

static bool expect_sum(const checker *c, const char *what, igh_operand operand, row_group group,
                       key_sum want) {
  const stored_sum sum = sum_over_keys(c, operand, group);
  const bool may_overflow = want.most > igh_largest(c->run->tensors[operand].view.dtype);
  if (may_overflow && !isfinite(sum.value)) return true;
  return expect(c, what, group.sequence, sum, want.value, want.allowed);
}

static bool group_adds_up(const checker *c, row_group group, bool counts_rows, bool cancels) {
  const int64_t terms = terms_of(c, group);
  const key_sum dv = sum_of_dv(c, group, terms);
  const key_sum dk = sum_of_dk(c, group, terms);
  if (c->run->c.sums_dv) {
    const key_sum both = {dv.value, dk.allowed + dv.allowed, dk.most + dv.value};
    return !counts_rows || !cancels ||
           expect_sum(c, "with dO = 1, the sum of dK + dV in sequence", IGH_DK, group, both);
  }
  if (counts_rows && !expect_sum(c, "with dO = 1, the sum of dV in sequence", IGH_DV, group, dv))
    return false;
  return !cancels || expect_sum(c, "the sum of dK in sequence", IGH_DK, group, dk);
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
    if (!group_adds_up(c, group, counts_rows, cancels)) return false;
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
  if (run->tensors[IGH_KEY_WEIGHTS].count && !key_weights_count_heads(c)) return false;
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
