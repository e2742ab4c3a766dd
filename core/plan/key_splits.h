/* Decides which segments of keys get items of their own in a forward. No bit depends on that. */
#ifndef IG_CORE_PLAN_KEY_SPLITS_H
#define IG_CORE_PLAN_KEY_SPLITS_H

#include "core/attention/schedule.h"
#include "core/plan/plan.h"

/* Sets the plan's splits and takes their room, and sets whether it checks the lengths inline. */
void ig_plan_key_splits(ig_attention_plan *plan, const ig_work_rule *rule);

/* How many query heads may share a tile's rows: a GQA group, or 1 if an option tells them apart. */
int ig_packable_heads(const ig_attention_problem *problem);

/* The same, but 1 unless it pays to read K and V once for all of them. */
int ig_heads_to_pack(const ig_attention_problem *problem);

/* Whether a sequence with one tile of queries reads each key of a cache just once. */
bool ig_may_stream_keys(const ig_attention_problem *problem, int packed_heads);

#endif
