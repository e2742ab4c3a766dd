/* The plain forward: O, LSE and the largest logit, with their floors. */
#include <stdlib.h>

#include "fuzz/harness/plain/errors.h"
#include "fuzz/harness/plain/row_sum.h"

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
    top = igh_max(top, scores[j].value);
    top_bound = igh_max(top_bound, scores[j].value + score_error(m, scores[j]));
  }
  double top_error = visible ? top_bound - top + FLT_MIN : 0;
  set_statistic(m, IGH_MAX_LOGIT, query, (estimate){top, top_error}, top_error);
  top = igh_max(top, sink);
  if (top == -INFINITY) return;

  double sum = exp(sink - top);
  for (int64_t j = 0; j < keys; j++) sum += exp(scores[j].value - top);
  double rounded_lse = top + log(sum);
  row_lse lse = igh_is_large(rounded_lse) ? igh_large_lse(m, query) : (row_lse){rounded_lse};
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
  double underflow = igh_max(m->underflow / sum, FLT_MIN);
  for (int64_t j = 0; j < keys; j++) {
    if (scores[j].value == -INFINITY) continue;
    estimate p = weight(scores[j].value, score_error(m, scores[j]), lse);
    igh_factor likely = {.value = p.value, .error = likely_weight_error(m, scores[j], lse, p)};
    if (!lse.is_large) divisor_error += likely.error;
    if (scores[j].kept == 0) continue;
    estimate factor =
        rounded_weight(m, p, scores[j].kept, igh_min(total_error, 1) + sum_error(visible));
    add_term(m, o, factor, times(once_rounded(likely, m->rounding, underflow), scores[j].kept),
             exact->values[IGH_V] + igh_key_row(exact, query, j) * exact->dim_v);
  }
  finish_row(m, o, divisor_error);
}

void igh_plain_forward(const model *m) {
  const igh_attention *run = m->exact->run;
  for (int operand = IGH_LSE; operand <= IGH_MAX_LOGIT; operand++) {
    for (int64_t i = 0; i < run->tensors[operand].count; i++) {
      m->plain->values[operand][i] = -INFINITY;
    }
  }
  int64_t rows = query_rows(m->exact);
#pragma omp parallel
  {
    igh_score *scores = igh_calloc(igh_key_room(&run->c), sizeof *scores);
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
