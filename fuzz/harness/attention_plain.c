#include "fuzz/harness/attention_plain.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "fuzz/harness/attention_rms.h"
#include "support/element.h"

/* A few f32 operations, an approximate exp2 or log2 among them. */
static const double F32_STEPS = 4 * FLT_EPSILON;
/* How far a lazy running maximum may lag behind the true one. */
static const double MAXIMUM_LAG = 8;

/* Of an f32 sum, relative to its absolute terms. Like terms round alike and tensor cores truncate,
 * so the errors can all lie on one side. */
static double sum_error(int64_t terms) { return F32_STEPS + (double)terms * (FLT_EPSILON / 2); }

/* The same for the RMS bound, and absolute. Terms that cancel are unlike, and round independently.
 */
static double likely_dot_error(int64_t count, igh_dot dot) {
  double independent = (F32_STEPS + sqrt((double)count) * (FLT_EPSILON / 2)) * dot.terms;
  double alike = (double)count * (FLT_EPSILON / 2) * fabs(dot.value);
  return fmin(independent + alike, sum_error(count) * dot.terms);
}

/* A row's LSE is high + low. Where it is large, a kernel's weights come from the LSE of its own
 * logits, so their errors move that too, but no weight leaves [0, 1]. */
typedef struct {
  double high, low;
  bool is_large;
  double rise;    /* how far those errors can move a large LSE */
  double movable; /* and how much weight they can take from the heaviest key or give to it */
} row_lse;

typedef struct {
  const igh_exact *exact;
  igh_plain *plain;
  ig_dtype dtype;
  double rounding;  /* relative, to the dtype */
  double underflow; /* absolute, to the dtype, or a flushed f32 subnormal */
  igh_dot *deltas;  /* D, by row of q */
  row_lse *lses;    /* likewise */
} model;

static double tanh_error(const model *m, igh_score score) {
  double softcap = fabs(m->exact->run->attention.softcap);
  return softcap > 0 ? F32_STEPS + sum_error(m->exact->dim) * score.terms / softcap : 0;
}

/* A cap far above a score must keep that score's relative accuracy. */
static double score_error(const model *m, igh_score score) {
  double softcap = fmin(fabs(m->exact->run->attention.softcap), 8 * score.terms);
  return sum_error(m->exact->dim) * score.terms +
         F32_STEPS * (fabs(score.value) + score.added + softcap);
}

typedef struct {
  double value, error;
} estimate;

/* exp(logit - lse), for a logit that is off by up to `error`. */
static estimate weight(double logit, double error, row_lse lse) {
  /* So large a bound says nothing, and stays finite in any sum. */
  const double no_bound = 100;
  double log = (logit - lse.high) - lse.low;
  double value = exp(log);
  error += lse.is_large ? lse.rise : F32_STEPS * (1 + fabs(lse.high));
  double most =
      error < 0x1p-10 ? value * (1 + error + error * error) : exp(fmin(log + error, no_bound));
  if (!lse.is_large) return (estimate){value, most - value + FLT_MIN};
  double steps = F32_STEPS * (MAXIMUM_LAG + fabs(lse.low) + fmin(-log, no_bound));
  return (estimate){value, fmin(most - value, lse.movable) + value * steps + FLT_MIN};
}

/* Logit j of a row, and its error. The sink comes after the keys. */
static estimate logit_of(const model *m, igh_query query, int64_t j) {
  const igh_exact *exact = m->exact;
  if (j < exact->run->keys.spans[query.sequence].count) {
    igh_score score = igh_exact_score(exact, query, j);
    return (estimate){score.value, score.value == -INFINITY ? 0 : score_error(m, score)};
  }
  return (estimate){exact->values[IGH_SINK] ? exact->values[IGH_SINK][query.head] : -INFINITY, 0};
}

/* It is found from this file's own logits, since at 1e20 those of the reference differ by 1e4. */
static row_lse large_lse(const model *m, igh_query query) {
  int64_t count = m->exact->run->keys.spans[query.sequence].count + 1;
  estimate *logs = igh_calloc(count, sizeof *logs);
  int64_t heaviest = 0;
  for (int64_t j = 0; j < count; j++) {
    logs[j] = logit_of(m, query, j);
    if (logs[j].value > logs[heaviest].value) heaviest = j;
  }
  row_lse lse = {.high = logs[heaviest].value, .is_large = true};
  double sum = 0;
  for (int64_t j = 0; j < count; j++) sum += exp(logs[j].value - lse.high);
  lse.low = log(sum);
  double top = -INFINITY;
  for (int64_t j = 0; j < count; j++) {
    logs[j].value = (logs[j].value - lse.high) - lse.low;
    top = fmax(top, logs[j].value + logs[j].error);
  }
  sum = 0;
  for (int64_t j = 0; j < count; j++) sum += exp(logs[j].value + logs[j].error - top);
  lse.rise = fmax(top + log(sum), 0);
  for (int64_t j = 0; j < count; j++) {
    if (j != heaviest) lse.movable += exp(fmin(logs[j].value + logs[j].error + lse.rise, 0));
  }
  lse.movable = fmin(lse.movable, 1);
  free(logs);
  return lse;
}

/* The error of a score's weight `p` for the RMS bound, which is silent if f32 cannot hold the
 * score.
 */
static double likely_weight_error(const model *m, igh_score score, row_lse lse, estimate p) {
  double most = score_error(m, score) + F32_STEPS * (1 + fabs(lse.high));
  if (most >= 1) return p.error > FLT_MIN ? INFINITY : p.error;
  if (lse.is_large) return p.error;
  bool is_capped = m->exact->run->attention.softcap != 0;
  igh_dot dot = {is_capped ? score.terms : fabs(score.value) + score.added, score.terms};
  double spared = sum_error(m->exact->dim) * dot.terms - likely_dot_error(m->exact->dim, dot);
  return p.error * (1 - spared / most);
}

/* A rounding never loses more than the value itself. */
static igh_factor once_rounded(igh_factor factor, double relative, double underflow) {
  double most = fabs(factor.value) + factor.error;
  factor.error += most * relative + fmin(most, underflow);
  return factor;
}

static igh_factor times(igh_factor factor, double scale) {
  return (igh_factor){factor.value * scale, factor.error * fabs(scale),
                      factor.common * fabs(scale)};
}

/* A row of O, dQ, dK or dV while its terms are added. */
typedef struct {
  igh_operand output;
  int64_t width, row;
  igh_rms_row *rms;
} row_sum;

static row_sum row_sum_new(const model *m, igh_operand output, int64_t width) {
  return (row_sum){.output = output, .width = width, .rms = igh_rms_row_new(m->dtype, width)};
}

static void finish_row(const model *m, row_sum sum, double relative) {
  int64_t first = sum.row * sum.width;
  igh_rms_row_finish(sum.rms, m->plain->values[sum.output] + first, relative,
                     m->plain->rms_floors[sum.output] + first);
}

/* Adds factor * source to the row, and the factor's errors to its floors. */
static void add_term(const model *m, row_sum sum, estimate factor, igh_factor likely,
                     const double *restrict source) {
  int64_t width = sum.width;
  double *values = m->plain->values[sum.output] + sum.row * width;
  double *restrict floors = m->plain->floors[sum.output] + sum.row * width;
  /* A subnormal sum may be flushed before the scale or the dropout's factor is applied. */
  double flushed =
      FLT_MIN * fmax(fabs(m->exact->scale), 1) / (1 - m->exact->run->attention.dropout);
  igh_rms_row_add(sum.rms, likely, source, values, flushed);
  for (int64_t x = 0; x < width; x++) {
    values[x] += factor.value * source[x];
    floors[x] += factor.error * fabs(source[x]) + flushed;
  }
}

/* P keep / (1 - dropout) as a factor of a sum, which adds a relative error of its own. */
static estimate rounded_weight(const model *m, estimate p, double kept, double relative) {
  double error = p.error + (p.value + p.error) * (m->rounding + relative) + m->underflow;
  return (estimate){igh_round(m->dtype, p.value * kept), error * kept};
}

static void set_statistic(const model *m, igh_operand output, igh_query query, estimate result,
                          double rms_floor) {
  if (!m->exact->values[output]) return;
  m->plain->values[output][query.statistic] = result.value;
  m->plain->floors[output][query.statistic] = result.error;
  m->plain->rms_floors[output][query.statistic] = rms_floor;
}

static void forward_row(const model *m, igh_query query, igh_score *scores, row_sum o) {
  const igh_exact *exact = m->exact;
  int64_t keys = exact->run->keys.spans[query.sequence].count;
  double sink = exact->values[IGH_SINK] ? exact->values[IGH_SINK][query.head] : -INFINITY;
  double top = -INFINITY;
  double top_bound = -INFINITY;
  int64_t visible = 0;
  for (int64_t j = 0; j < keys; j++) {
    scores[j] = igh_exact_score(exact, query, j);
    if (scores[j].value == -INFINITY) continue;
    visible++;
    top = fmax(top, scores[j].value);
    top_bound = fmax(top_bound, scores[j].value + score_error(m, scores[j]));
  }
  double top_error = visible ? top_bound - top + FLT_MIN : 0;
  set_statistic(m, IGH_MAX_LOGIT, query, (estimate){top, top_error}, top_error);
  top = fmax(top, sink);
  if (top == -INFINITY) return;

  double sum = exp(sink - top);
  for (int64_t j = 0; j < keys; j++) sum += exp(scores[j].value - top);
  double rounded_lse = top + log(sum);
  row_lse lse = igh_is_large(rounded_lse) ? large_lse(m, query) : (row_lse){rounded_lse};
  /* A large row's weights hold the errors of its LSE already. */
  double lse_steps = F32_STEPS * (MAXIMUM_LAG + (lse.is_large ? 0 : fabs(rounded_lse)));
  double total_error = sum_error(visible) + lse_steps;
  for (int64_t j = 0; j < keys && !lse.is_large; j++) {
    if (scores[j].value == -INFINITY) continue;
    total_error += weight(scores[j].value, score_error(m, scores[j]), lse).error;
  }
  double lse_error = total_error + (lse.is_large ? lse.rise + F32_STEPS * fabs(rounded_lse) : 0);
  set_statistic(m, IGH_LSE, query, (estimate){rounded_lse, lse_error},
                lse_error - sum_error(visible) + IGH_STEADY_SUM_ERROR);

  double divisor_error = IGH_STEADY_SUM_ERROR + lse_steps;
  /* A fused kernel rounds its weights before it divides them by their sum. */
  double underflow = fmax(m->underflow / sum, FLT_MIN);
  for (int64_t j = 0; j < keys; j++) {
    if (scores[j].value == -INFINITY) continue;
    estimate p = weight(scores[j].value, score_error(m, scores[j]), lse);
    igh_factor likely = {.value = p.value, .error = likely_weight_error(m, scores[j], lse, p)};
    if (!lse.is_large) divisor_error += likely.error;
    if (scores[j].kept == 0) continue;
    estimate factor =
        rounded_weight(m, p, scores[j].kept, fmin(total_error, 1) + sum_error(visible));
    add_term(m, o, factor, times(once_rounded(likely, m->rounding, underflow), scores[j].kept),
             exact->values[IGH_V] + igh_key_row(exact, query, j) * exact->dim_v);
  }
  finish_row(m, o, divisor_error);
}

static int64_t query_rows(const igh_exact *exact) {
  return exact->run->tensors[IGH_Q].count / exact->dim;
}

static void forward(const model *m) {
  const igh_attention *run = m->exact->run;
  for (int operand = IGH_LSE; operand <= IGH_MAX_LOGIT; operand++) {
    for (int64_t i = 0; i < run->tensors[operand].count; i++) {
      m->plain->values[operand][i] = -INFINITY;
    }
  }
  int64_t rows = query_rows(m->exact);
#pragma omp parallel
  {
    igh_score *scores = igh_calloc(run->c.seq_k, sizeof *scores);
    row_sum o = row_sum_new(m, IGH_O, m->exact->dim_v);
#pragma omp for schedule(dynamic, 8)
    for (int64_t row = 0; row < rows; row++) {
      igh_query query = igh_query_of_row(run, row);
      o.row = row;
      if (query.sequence >= 0) forward_row(m, query, scores, o);
    }
    igh_rms_row_free(o.rms);
    free(scores);
  }
}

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
  return once_rounded(times(dx, scale), sqrt(2) * m->rounding, m->underflow * fmax(fabs(scale), 1));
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
                         dx_error * scale + m->underflow * fmax(scale, 1)},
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
  p.error = fmin(p.error, 1);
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
      is_large ? large_lse(m, query) : (row_lse){exact->values[IGH_LSE][query.statistic]};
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

static void key_gradients(const model *m, int64_t row, row_sum dk, row_sum dv) {
  const igh_exact *exact = m->exact;
  const igh_attention *run = exact->run;
  int64_t sequence = run->keys.owners[row / run->c.heads_k];
  if (sequence < 0) return;
  dk.row = dv.row = row;
  int64_t j = row / run->c.heads_k - run->keys.spans[sequence].first;
  int64_t terms = run->queries.spans[sequence].count * exact->group;
  for (int64_t term = 0; term < terms; term++) {
    int64_t head = row % run->c.heads_k * exact->group + term % exact->group;
    igh_query query = igh_query_at(run, sequence, head, term / exact->group);
    pair found;
    if (!find_pair(m, query, j, &found)) continue;
    add_term(m, dk, in_sum(found.dx, terms), found.likely_dx,
             exact->values[IGH_Q] + query.row * exact->dim);
    if (found.kept == 0) continue;
    add_term(m, dv, rounded_weight(m, found.p, found.kept, sum_error(terms)), found.likely_p,
             exact->values[IGH_D_O] + query.row * exact->dim_v);
  }
  finish_row(m, dk, 0);
  finish_row(m, dv, 0);
}

static void backward(model *m) {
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

igh_plain igh_plain_new(const igh_exact *exact, igh_pass pass) {
  igh_plain plain = {0};
  for (int operand = igh_first_output(pass); operand < igh_outputs_end(pass); operand++) {
    const igh_tensor *tensor = &exact->run->tensors[operand];
    plain.values[operand] = igh_first_values(exact->run, operand);
    plain.floors[operand] = igh_calloc(tensor->count, sizeof(double));
    plain.rms_floors[operand] = igh_calloc(tensor->count, sizeof(double));
  }
  ig_dtype dtype = exact->run->c.dtype;
  model m = {.exact = exact,
             .plain = &plain,
             .dtype = dtype,
             .rounding = igh_epsilon(dtype) / 2,
             .underflow = fmax(igh_tiniest(dtype) / 2, FLT_MIN)};
  if (pass == IGH_FORWARD) {
    forward(&m);
  } else {
    backward(&m);
  }
  return plain;
}

void igh_plain_free(igh_plain *plain) {
  for (int operand = 0; operand < IGH_OPERANDS; operand++) {
    free(plain->values[operand]);
    free(plain->floors[operand]);
    free(plain->rms_floors[operand]);
  }
}
