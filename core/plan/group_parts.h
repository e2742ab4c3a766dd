/* Cuts a GQA group into parts, for the backward on Hopper. */
#ifndef IG_CORE_PLAN_GROUP_PARTS_H
#define IG_CORE_PLAN_GROUP_PARTS_H

#include "core/attention/group_parts.h"
#include "core/plan/plan.h"

/* The most tiles of `tile_rows` queries that one key tile can meet, in a sequence of so many. */
int64_t ig_most_query_tiles(const ig_geometry *geometry, int tile_rows, int64_t query_tiles);

/* For steps of `tile_rows` queries, a power of two, and items of at most `most_heads`. */
ig_group_parts ig_group_parts_of(const ig_attention_plan *plan, int tile_rows, int most_heads);

#endif
