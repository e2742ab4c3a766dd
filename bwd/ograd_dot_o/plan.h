/* Plans and launches the backward's first stage. */
#ifndef IG_BWD_OGRAD_DOT_O_PLAN_H
#define IG_BWD_OGRAD_DOT_O_PLAN_H

#include "bwd/ograd_dot_o/params.h"
#include "core/plan/plan.h"

/* OGradDotO, and the sink's gradient. `table` is the family's table of the queries. The caller sets
 * the fields that are its own, and finds the table of statistics in `params`. */
ig_status ig_ograd_dot_o(ig_attention_plan *plan, ig_tier tier, const ig_tile_table *table,
                         ig_ograd_dot_o_params *params);

/* The counters that deferring would need, or 0 for a call whose statistics cannot be deferred. */
int64_t ig_deferred_counters(const ig_attention_plan *plan);

/* For a kernel whose blocks hold `slabs` of dO, and start on so many sequences and KV heads
 * together. It defers nothing where that would not pay. */
ig_deferred_stats ig_defer_stats(const ig_attention_plan *plan, ig_tier tier, int slabs,
                                 int64_t first_groups, uint32_t *counters);

#endif
