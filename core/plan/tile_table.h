/* Plans the pre-pass that makes a tile table. */
#ifndef IG_CORE_PLAN_TILE_TABLE_H
#define IG_CORE_PLAN_TILE_TABLE_H

#include "core/plan/plan.h"

/* Enqueues the table for items that own tiles of one side, while tiles of the other pass. It comes
 * after ig_plan_sequences. Without a block mask or key ranges, the table has no words. */
ig_status ig_plan_tile_table(ig_attention_plan *plan, ig_side own_side, int own_rows,
                             int passing_rows, ig_tile_table *table);

#endif
