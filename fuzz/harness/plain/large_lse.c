/* The LSE of a large row, and how far its logits' errors can move it. */
#include <stdlib.h>

#include "fuzz/harness/plain/errors.h"

/* The logit in a slot of a row, and its error. The sink comes after the slots. */
static estimate logit_of(const model *m, igh_query query, int64_t slot) {
  const igh_exact *exact = m->exact;
  if (slot < igh_slots_of(exact->run, query)) {
    igh_score score = igh_exact_score(exact, query, igh_key_in_slot(exact->run, query, slot));
    return (estimate){score.value, score.value == -INFINITY ? 0 : score_error(m, score)};
  }
  return (estimate){exact->values[IGH_SINK] ? exact->values[IGH_SINK][query.head] : -INFINITY, 0};
}

/* It is found from the model's own logits, since at 1e20 those of the reference differ by 1e4. */
row_lse igh_large_lse(const model *m, igh_query query) {
  int64_t count = igh_slots_of(m->exact->run, query) + 1;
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
    top = igh_max(top, logs[j].value + logs[j].error);
  }
  sum = 0;
  for (int64_t j = 0; j < count; j++) sum += exp(logs[j].value + logs[j].error - top);
  lse.rise = igh_max(top + log(sum), 0);
  for (int64_t j = 0; j < count; j++) {
    if (j != heaviest) lse.movable += exp(igh_min(logs[j].value + logs[j].error + lse.rise, 0));
  }
  lse.movable = igh_min(lse.movable, 1);
  free(logs);
  return lse;
}
