#include "fwd/common/tickets.h"

#include "core/plan/sequences.h"

extern const ig_kernel ig_forward_reset;

static bool has_unequal_items(const ig_attention_plan *plan) {
  const ig_attention_problem *problem = &plan->problem;
  return ig_has_lengths(problem) ||
         (plan->banded && (problem->max_q > IG_KEY_TILE || ig_has_tile_table(problem)));
}

uint32_t *ig_plan_tickets(ig_attention_plan *plan) {
  return ig_plan_take(plan, has_unequal_items(plan), sizeof(uint32_t));
}

ig_status ig_start_tickets(ig_attention_plan *plan, uint32_t *counter, uint32_t items,
                           uint32_t **tickets) {
  if (!has_unequal_items(plan) || plan->checks_inline || items <= (uint32_t)plan->device.sms)
    return IG_OK;
  *tickets = counter;
  /* The kernel that reads the lengths zeroes the counter too. */
  if (ig_has_lengths(&plan->problem)) return IG_OK;
  return ig_plan_launch(plan, &ig_forward_reset, 1, &(ig_forward_reset_params){counter});
}
