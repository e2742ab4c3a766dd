/* Splits a forward's keys among several items, and merges what they find. */
#ifndef IG_FWD_MERGE_KEY_SPLITS_H
#define IG_FWD_MERGE_KEY_SPLITS_H

#include "core/plan/dispatch.h"
#include "fwd/common/params.h"

typedef struct {
  ig_tensor part_o, o;
  ig_forward_statistics parts, whole;
  ig_geometry geometry;
  int64_t blocks;
  int32_t splits;
} ig_merge_splits_params;

/* From kv_splits, or else from max_seqlen, the band and the GQA ratio. */
ig_key_splits ig_key_splits_of(const ig_attention_plan *plan);

/* Takes room for the splits' results. The forward writes `part_o` and `parts`, and no sink. */
ig_merge_splits_params ig_plan_merge(ig_attention_plan *plan, const ig_forward_statistics *whole);

/* After the forward. */
ig_status ig_merge_splits(ig_attention_plan *plan, ig_merge_splits_params *params);

#endif
