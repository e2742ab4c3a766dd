/* The plain backward: every gradient, with its floors. */
#include <stdlib.h>
#include <string.h>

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
  add_shared(m, IGH_D_SINK, query.head, (estimate){-p.value * delta.value, error}, error, terms);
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

  int64_t slots = igh_slots_of(run, query);
  int64_t bias_count = run->tensors[IGH_D_BIAS].count;
  int64_t pairs = run->c.sequences * run->c.heads_q * exact->max_queries * exact->max_keys;
  for (int64_t slot = 0; slot < slots; slot++) {
    const int64_t j = igh_key_in_slot(run, query, slot);
    pair found;
    if (!find_pair(m, query, j, &found)) continue;
    add_term(m, dq, in_sum(found.dx, slots), found.likely_dx,
             exact->values[IGH_K] + igh_key_row(exact, query, j) * exact->dim);
    if (!bias_count) continue;
    add_shared(m, IGH_D_BIAS, igh_bias_index(run, query, j), found.ds, found.ds.error,
               pairs / bias_count);
  }
  finish_row(m, dq, 0);
}

/* A row of dK and of dV, while their terms are added. */
typedef struct {
  row_sum dk, dv;
  int64_t terms;    /* of each, in all */
  double *wide_d_o; /* with sums_dv, dV's terms go to dK: here is their dO, with zeros after it */
} key_sums;

/* Adds what the heads of one query give to its key j. */
static void add_group(const model *m, igh_naming key, const key_sums *sums) {
  const igh_exact *exact = m->exact;
  const int64_t first_head = sums->dk.row % exact->run->c.heads_k * exact->group;
  for (int64_t head = first_head; head < first_head + exact->group; head++) {
    igh_query query = igh_query_at(exact->run, key.sequence, head, key.i);
    pair found;
    if (!find_pair(m, query, key.j, &found)) continue;
    add_term(m, sums->dk, in_sum(found.dx, sums->terms), found.likely_dx,
             exact->values[IGH_Q] + query.row * exact->dim);
    if (found.kept == 0) continue;
    const double *d_o = exact->values[IGH_D_O] + query.row * exact->dim_v;
    if (sums->wide_d_o) d_o = memcpy(sums->wide_d_o, d_o, (size_t)exact->dim_v * sizeof *d_o);
    add_term(m, sums->wide_d_o ? sums->dk : sums->dv,
             rounded_weight(m, found.p, found.kept, sum_error(sums->terms)), found.likely_p, d_o);
  }
}

static int64_t terms_of_a_query(const model *m) {
  return m->exact->group * (m->exact->run->c.sums_dv ? 2 : 1);
}

static void add_all_queries(const model *m, key_sums *sums) {
  const igh_attention *run = m->exact->run;
  const igh_key_user first = igh_first_user(run, sums->dk.row / run->c.heads_k);
  sums->terms = 0;
  for (igh_key_user key = first; key.sequence >= 0; key = igh_next_user(run, key)) {
    sums->terms += run->queries.spans[key.sequence].count * terms_of_a_query(m);
  }
  for (igh_key_user key = first; key.sequence >= 0; key = igh_next_user(run, key)) {
    for (int64_t i = 0; i < run->queries.spans[key.sequence].count; i++) {
      add_group(m, (igh_naming){key.sequence, i, key.j}, sums);
    }
  }
}

static void add_namings(const model *m, key_sums *sums) {
  const int64_t *starts = m->namings.starts + sums->dk.row;
  sums->terms = (starts[1] - starts[0]) * terms_of_a_query(m);
  for (int64_t at = starts[0]; at < starts[1]; at++) add_group(m, m->namings.entries[at], sums);
}

static void key_gradients(const model *m, int64_t row, key_sums *sums) {
  sums->dk.row = sums->dv.row = row;
  (m->namings.starts ? add_namings : add_all_queries)(m, sums);
  finish_row(m, sums->dk, 0);
  if (!sums->wide_d_o) finish_row(m, sums->dv, 0);
}

void igh_plain_backward(model *m) {
  const igh_attention *run = m->exact->run;
  int64_t rows = query_rows(m->exact);
  int64_t key_rows = run->tensors[IGH_K].count / m->exact->dim;
  m->deltas = igh_calloc(rows, sizeof *m->deltas);
  m->lses = igh_calloc(rows, sizeof *m->lses);
  if (run->c.top_k.ids) m->namings = igh_namings_new(run);
#pragma omp parallel
  {
    row_sum dq = row_sum_new(m, IGH_DQ, m->exact->dim);
    key_sums keys = {row_sum_new(m, IGH_DK, m->exact->dim),
                     row_sum_new(m, IGH_DV, m->exact->dim_v)};
    if (run->c.sums_dv) keys.wide_d_o = igh_calloc(m->exact->dim, sizeof *keys.wide_d_o);
#pragma omp for schedule(dynamic, 8)
    for (int64_t row = 0; row < rows; row++) {
      igh_query query = igh_query_of_row(run, row);
      dq.row = row;
      if (query.sequence >= 0) query_gradients(m, query, dq);
    }
#pragma omp for schedule(dynamic, 2)
    for (int64_t row = 0; row < key_rows; row++) key_gradients(m, row, &keys);
    igh_rms_row_free(dq.rms);
    igh_rms_row_free(keys.dk.rms);
    igh_rms_row_free(keys.dv.rms);
    free(keys.wide_d_o);
  }
  igh_namings_free(&m->namings);
  free(m->deltas);
  free(m->lses);
}
