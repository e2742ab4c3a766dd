/* The forward's ticket counter. */
#ifndef IG_FWD_COMMON_TICKETS_H
#define IG_FWD_COMMON_TICKETS_H

#include "core/plan/plan.h"

typedef struct {
  uint32_t *tickets;
} ig_forward_reset_params;

/* On Hopper, blocks draw items of unequal cost from a counter in the workspace. The second call
 * sets `tickets` to that counter, zeroed, unless each block has one item at most, or the lengths
 * are checked inline. */
uint32_t *ig_plan_tickets(ig_attention_plan *plan);
ig_status ig_start_tickets(ig_attention_plan *plan, uint32_t *counter, uint32_t items,
                           uint32_t **tickets);

#endif
