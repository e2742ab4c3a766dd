/* Plans and launches the backward's first stage. */
#ifndef IG_BWD_OGRAD_DOT_O_PLAN_H
#define IG_BWD_OGRAD_DOT_O_PLAN_H

#include <math.h>

#include "bwd/ograd_dot_o/params.h"
#include "core/plan/staging.h"

/* OGradDotO, and the sink's gradient. `table` is the family's table of the queries. The caller sets
 * the fields that are its own, and finds the table of statistics in `params`. */
ig_status ig_ograd_dot_o(ig_attention_plan *plan, ig_tier tier, const ig_tile_table *table,
                         ig_ograd_dot_o_params *params);

static inline float ig_lse_factor(ig_tier tier) {
  return tier == IG_TIER_full ? 1 : (float)M_LOG2E;
}

static inline bool ig_dots_in_vectors(const ig_tensor *o) {
  return o->dtype != IG_F32 && ig_rows_in_vectors(o);
}

#endif
