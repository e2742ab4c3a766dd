/* The plain forward: O, LSE, the largest logit and key_weights, with their floors. */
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

/* `lse_error` is relative, and holds that of a sum of `visible` terms. */
static void add_key_weight(const model *m, igh_query query, int64_t slot, estimate p,
                           double lse_error, int64_t visible) {
  if (!m->exact->values[IGH_KEY_WEIGHTS]) return;
  const double most = p.value + p.error;
  const double steady_error = lse_error - sum_error(visible) + IGH_STEADY_SUM_ERROR;
  add_shared(m, IGH_KEY_WEIGHTS, igh_first_slot(m->exact->run, query) + slot,
             (estimate){p.value, p.error + most * igh_min(lse_error, 1)},
             p.error + most * igh_min(steady_error, 1), m->exact->group);
}

static void forward_row(const model *m, igh_query query, igh_score *scores, row_sum o) {
  const igh_exact *exact = m->exact;
  int64_t slots = igh_slots_of(exact->run, query);
  double sink = exact->values[IGH_SINK] ? exact->values[IGH_SINK][query.head] : -INFINITY;
  double top = -INFINITY;
  double top_bound = -INFINITY;
  int64_t visible = 0;
  for (int64_t s = 0; s < slots; s++) {
    scores[s] = igh_exact_score(exact, query, igh_key_in_slot(exact->run, query, s));
    if (scores[s].value == -INFINITY) continue;
    visible++;
    top = igh_max(top, scores[s].value);
    top_bound = igh_max(top_bound, scores[s].value + score_error(m, scores[s]));
  }
  double top_error = visible ? top_bound - top + FLT_MIN : 0;
  set_statistic(m, IGH_MAX_LOGIT, query, (estimate){top, top_error}, top_error);
  top = igh_max(top, sink);
  if (top == -INFINITY) return;

  double sum = exp(sink - top);
  for (int64_t s = 0; s < slots; s++) sum += exp(scores[s].value - top);
  double rounded_lse = top + log(sum);
  row_lse lse = igh_is_large(rounded_lse) ? igh_large_lse(m, query) : (row_lse){rounded_lse};
  /* A large row's weights hold the errors of its LSE already. */
  double lse_steps = F32_STEPS * (MAXIMUM_LAG + (lse.is_large ? 0 : fabs(rounded_lse)));
  double total_error = sum_error(visible) + lse_steps;
  for (int64_t s = 0; s < slots && !lse.is_large; s++) {
    if (scores[s].value == -INFINITY) continue;
    total_error += weight(scores[s].value, score_error(m, scores[s]), lse).error;
  }
  double lse_error = total_error + (lse.is_large ? lse.rise + F32_STEPS * fabs(rounded_lse) : 0);
  set_statistic(m, IGH_LSE, query, (estimate){rounded_lse, lse_error},
                lse_error - sum_error(visible) + IGH_STEADY_SUM_ERROR);

  double divisor_error = IGH_STEADY_SUM_ERROR + lse_steps;
  /* A fused kernel rounds its weights before it divides them by their sum. */
  double underflow = igh_max(m->underflow / sum, FLT_MIN);
  for (int64_t s = 0; s < slots; s++) {
    if (scores[s].value == -INFINITY) continue;
    estimate p = weight(scores[s].value, score_error(m, scores[s]), lse);
    igh_factor likely = {.value = p.value, .error = likely_weight_error(m, scores[s], lse, p)};
    if (!lse.is_large) divisor_error += likely.error;
    add_key_weight(m, query, s, p, total_error, visible);
    if (scores[s].kept == 0) continue;
    const int64_t j = igh_key_in_slot(exact->run, query, s);
    estimate factor =
        rounded_weight(m, p, scores[s].kept, igh_min(total_error, 1) + sum_error(visible));
    add_term(m, o, factor, times(once_rounded(likely, m->rounding, underflow), scores[s].kept),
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
  int64_t most_slots = run->c.top_k.ids ? run->c.top_k.slots : igh_key_room(&run->c);
#pragma omp parallel
  {
    igh_score *scores = igh_calloc(most_slots, sizeof *scores);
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
