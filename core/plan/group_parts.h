/* Cuts a GQA group into parts, for the backward on Hopper. */
#ifndef IG_CORE_PLAN_GROUP_PARTS_H
#define IG_CORE_PLAN_GROUP_PARTS_H

#include "core/attention/group_parts.h"
#include "core/plan/plan.h"

/* The most tiles of `tile_rows` queries that one key tile can meet, in a sequence of so many. */
int64_t ig_most_query_tiles(const ig_geometry *geometry, int tile_rows, int64_t query_tiles);

/* Of the rows that pass the items which own `side`. */
ig_stretches ig_stretches_of(const ig_attention_plan *plan, ig_side side);

/* Whether any sum of dK and dV may have several parts. */
static inline bool ig_has_parts(const ig_group_parts *parts) {
  return parts->most_parts > 1 || parts->stretches.most > 1;
}

/* For steps of `tile_rows` queries, a power of two, in a kernel that may take stretches or not. */
ig_group_parts ig_group_parts_of(const ig_attention_plan *plan, int tile_rows,
                                 bool takes_stretches);

#endif
