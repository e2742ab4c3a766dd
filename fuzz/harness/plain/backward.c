/* The plain backward: every gradient, with its floors. */
#include <stdlib.h>

#include "fuzz/harness/plain/errors.h"
#include "fuzz/harness/plain/row_sum.h"

/* What one visible pair of query and key adds to the gradients. */
typedef struct {
  estimate p, ds, dx;
  igh_factor likely_p, likely_dx;
  double kept;
} pair;

/* For the RMS bound. The roundings of P and of dS are independent. */
static igh_factor likely_dx(const model *m, igh_score score, igh_factor p, igh_factor gap) {
  p = once_rounded(p, 0, m->underflow);
  double common = (p.value + p.error) * gap.error;
  igh_factor ds = {p.value * gap.value, p.error * fabs(gap.value) + common, common};
  igh_factor dx = times(ds, 1 - score.tanh * score.tanh);
  dx.error += (fabs(ds.value) + ds.error) * 2 * tanh_error(m, score);
  double scale = m->exact->scale;
  return once_rounded(times(dx, scale), sqrt(2) * m->rounding,
                      m->underflow * igh_max(fabs(scale), 1));
}

static bool find_pair(const model *m, igh_query query, int64_t j, pair *found) {
  const igh_exact *exact = m->exact;
  row_lse lse = m->lses[query.row];
  igh_score score = igh_exact_score(exact, query, j);
  if (score.value == -INFINITY || lse.high == -INFINITY) return false;
  estimate p = weight(score.value, score_error(m, score), lse);
  igh_dot dp =
      igh_dot_of(exact->values[IGH_D_O] + query.row * exact->dim_v,
                 exact->values[IGH_V] + igh_key_row(exact, query, j) * exact->dim_v, exact->dim_v);
  igh_dot delta = m->deltas[query.row];
  double gap = score.kept * dp.value - delta.value;
  double gap_error = sum_error(exact->dim_v) * (score.kept * dp.terms + delta.terms) + FLT_MIN;

  /* A kernel may round P before it forms dS, and scale before or after it rounds that. */
  double p_error = p.error + (p.value + p.error) * m->rounding + m->underflow;
  double ds = p.value * gap;
  double ds_error = p_error * fabs(gap) + (p.value + p_error) * gap_error;
  ds_error += (fabs(ds) + ds_error) * m->rounding;
  double slope = 1 - score.tanh * score.tanh;
  double dx_error = ds_error * slope + (fabs(ds) + ds_error) * 2 * tanh_error(m, score);
  double scale = fabs(exact->scale);
  igh_factor likely_p = {.value = p.value, .error = likely_weight_error(m, score, lse, p)};
  igh_factor likely_gap = {.value = gap,
                           .error = score.kept * likely_dot_error(exact->dim_v, dp) +
                                    likely_dot_error(exact->dim_v, delta) + FLT_MIN};
  *found = (pair){.p = p,
                  .ds = {igh_round(m->dtype, ds), ds_error + m->underflow},
                  .dx = {igh_round(m->dtype, ds * slope) * exact->scale,
                         dx_error * scale + m->underflow * igh_max(scale, 1)},
                  .likely_p = times(once_rounded(likely_p, m->rounding, m->underflow), score.kept),
                  .likely_dx = likely_dx(m, score, likely_p, likely_gap),
                  .kept = score.kept};
  return true;
}

static estimate in_sum(estimate term, int64_t terms) {
  return (estimate){term.value, term.error + (fabs(term.value) + term.error) * sum_error(terms)};
}

/* The order of these f64 sums moves a bound by far less than it allows. */
static void add_shared(const model *m, igh_operand output, int64_t index, estimate term,
                       int64_t terms) {
#pragma omp atomic
  m->plain->values[output][index] += term.value;
#pragma omp atomic
  m->plain->floors[output][index] += in_sum(term, terms).error;
#pragma omp atomic
  m->plain->rms_floors[output][index] +=
      term.error + (fabs(term.value) + term.error) * IGH_STEADY_SUM_ERROR;
}

static void add_sink_term(const model *m, igh_query query) {
  const igh_exact *exact = m->exact;
  row_lse lse = m->lses[query.row];
  double sink = exact->values[IGH_SINK][query.head];
  if (lse.high == -INFINITY || sink == -INFINITY) return;
  estimate p = weight(sink, F32_STEPS * fabs(sink), lse);
  p.error = igh_min(p.error, 1);
  igh_dot delta = m->deltas[query.row];
  double error = p.error * fabs(delta.value) +
                 (p.value + p.error) * sum_error(exact->dim_v) * delta.terms + FLT_MIN;
  int64_t terms = query_rows(exact) / exact->run->c.heads_q;
  add_shared(m, IGH_D_SINK, query.head, (estimate){-p.value * delta.value, error}, terms);
}

static void query_gradients(const model *m, igh_query query, row_sum dq) {
  const igh_exact *exact = m->exact;
  const igh_attention *run = exact->run;
  igh_dot *delta = &m->deltas[query.row];
  *delta = igh_dot_of(exact->values[IGH_D_O] + query.row * exact->dim_v,
                      exact->values[IGH_O] + query.row * exact->dim_v, exact->dim_v);
  if (exact->values[IGH_D_LSE]) {
    delta->value -= exact->values[IGH_D_LSE][query.statistic];
    delta->terms += fabs(exact->values[IGH_D_LSE][query.statistic]);
  }
  bool is_large = igh_is_large(igh_tensor_get(&run->tensors[IGH_LSE], query.statistic));
  m->lses[query.row] =
      is_large ? igh_large_lse(m, query) : (row_lse){exact->values[IGH_LSE][query.statistic]};
  if (exact->values[IGH_D_SINK]) add_sink_term(m, query);

  int64_t keys = run->keys.spans[query.sequence].count;
  int64_t bias_count = run->tensors[IGH_D_BIAS].count;
  int64_t pairs = run->c.sequences * run->c.heads_q * exact->max_queries * exact->max_keys;
  for (int64_t j = 0; j < keys; j++) {
    pair found;
    if (!find_pair(m, query, j, &found)) continue;
    add_term(m, dq, in_sum(found.dx, keys), found.likely_dx,
             exact->values[IGH_K] + igh_key_row(exact, query, j) * exact->dim);
    if (!bias_count) continue;
    add_shared(m, IGH_D_BIAS, igh_bias_index(run, query, j), found.ds, pairs / bias_count);
  }
  finish_row(m, dq, 0);
}

/* Adds one key's terms to the sums of its row, which have `terms` in all. */
static void add_key_terms(const model *m, igh_key_user key, int64_t terms, row_sum dk, row_sum dv) {
  const igh_exact *exact = m->exact;
  const igh_attention *run = exact->run;
  for (int64_t term = 0; term < run->queries.spans[key.sequence].count * exact->group; term++) {
    int64_t head = dk.row % run->c.heads_k * exact->group + term % exact->group;
    igh_query query = igh_query_at(run, key.sequence, head, term / exact->group);
    pair found;
    if (!find_pair(m, query, key.j, &found)) continue;
    add_term(m, dk, in_sum(found.dx, terms), found.likely_dx,
             exact->values[IGH_Q] + query.row * exact->dim);
    if (found.kept == 0) continue;
    add_term(m, dv, rounded_weight(m, found.p, found.kept, sum_error(terms)), found.likely_p,
             exact->values[IGH_D_O] + query.row * exact->dim_v);
  }
}

static void key_gradients(const model *m, int64_t row, row_sum dk, row_sum dv) {
  const igh_attention *run = m->exact->run;
  const igh_key_user first = igh_first_user(run, row / run->c.heads_k);
  dk.row = dv.row = row;
  int64_t terms = 0;
  for (igh_key_user key = first; key.sequence >= 0; key = igh_next_user(run, key)) {
    terms += run->queries.spans[key.sequence].count * m->exact->group;
  }
  for (igh_key_user key = first; key.sequence >= 0; key = igh_next_user(run, key)) {
    add_key_terms(m, key, terms, dk, dv);
  }
  finish_row(m, dk, 0);
  finish_row(m, dv, 0);
}

void igh_plain_backward(model *m) {
  const igh_attention *run = m->exact->run;
  int64_t rows = query_rows(m->exact);
  int64_t key_rows = run->tensors[IGH_K].count / m->exact->dim;
  m->deltas = igh_calloc(rows, sizeof *m->deltas);
  m->lses = igh_calloc(rows, sizeof *m->lses);
#pragma omp parallel
  {
    row_sum dq = row_sum_new(m, IGH_DQ, m->exact->dim);
    row_sum dk = row_sum_new(m, IGH_DK, m->exact->dim);
    row_sum dv = row_sum_new(m, IGH_DV, m->exact->dim_v);
#pragma omp for schedule(dynamic, 8)
    for (int64_t row = 0; row < rows; row++) {
      igh_query query = igh_query_of_row(run, row);
      dq.row = row;
      if (query.sequence >= 0) query_gradients(m, query, dq);
    }
#pragma omp for schedule(dynamic, 2)
    for (int64_t row = 0; row < key_rows; row++) key_gradients(m, row, dk, dv);
    igh_rms_row_free(dq.rms);
    igh_rms_row_free(dk.rms);
    igh_rms_row_free(dv.rms);
  }
  free(m->deltas);
  free(m->lses);
}
