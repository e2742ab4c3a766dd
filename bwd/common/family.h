/* The stages of the attention backward. */
#ifndef IG_BWD_COMMON_FAMILY_H
#define IG_BWD_COMMON_FAMILY_H

#include "bwd/common/params.h"
#include "core/plan/sequences.h"

/* A family's backward. Q, K, V and dO are aligned to 16 bytes. It calls ig_plan_sequences and then
 * ig_ograd_dot_o once each, and writes only the sequences' rows of dQ, dK and dV. It leaves
 * OGradDotO's table in `stats`. */
ig_status ig_backward_sm90(ig_attention_plan *plan, ig_stats_table *stats);
ig_status ig_backward_wide(ig_attention_plan *plan, ig_stats_table *stats);
ig_status ig_backward_portable(ig_attention_plan *plan, ig_stats_table *stats);

/* After a family's backward, which a bias puts in the full tier. It writes all of d_bias. */
ig_status ig_bias_gradient(ig_attention_plan *plan, const ig_stats_table *stats);

/* OGradDotO, and the sink's gradient. `table` is the family's table of the queries. The caller sets
 * the fields that are its own, and finds the table of statistics in `params`. */
ig_status ig_ograd_dot_o(ig_attention_plan *plan, ig_tier tier, const ig_tile_table *table,
                         ig_ograd_dot_o_params *params);

/* The rows of a side in the workspace, those of all sequences together. */
static inline int64_t ig_scratch_rows(const ig_geometry *geometry, ig_side side) {
  return (geometry->packed ? 1 : (int64_t)geometry->sequences) * geometry->rows[side];
}

#endif
