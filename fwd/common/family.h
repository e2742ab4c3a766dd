/* The forward of each family. */
#ifndef IG_FWD_COMMON_FAMILY_H
#define IG_FWD_COMMON_FAMILY_H

#include "core/plan/plan.h"
#include "fwd/common/params.h"

/* Q, K and V are aligned to 16 bytes. O is too if it has 16-bit elements, and otherwise takes
 * stores of two floats. Each calls ig_plan_sequences once, and writes only the sequences' rows.
 * The first takes no key splits. */
typedef ig_status ig_forward_family(ig_attention_plan *plan,
                                    const ig_forward_statistics *statistics);
ig_forward_family ig_forward_sm90, ig_forward_wide, ig_forward_portable;

/* Whether the wide forward reads this V as it is, although its rows are not contiguous. */
bool ig_takes_transposed_values(const ig_attention_plan *plan);

/* On Hopper, blocks draw items of unequal cost from a counter in the workspace. The second call
 * sets `tickets` to that counter, zeroed, unless each block has one item at most. */
uint32_t *ig_plan_tickets(ig_attention_plan *plan);
ig_status ig_start_tickets(ig_attention_plan *plan, uint32_t *counter, uint32_t items,
                           uint32_t **tickets);

#endif
