/* How the top-k backward cuts its queries into waves, whose shares fit the workspace. */
#ifndef IG_BWD_TOPK_WAVES_H
#define IG_BWD_TOPK_WAVES_H

#include "bwd/topk/params.h"
#include "core/plan/plan.h"

typedef struct {
  ig_wave first;  /* no wave has more planes */
  int64_t planes; /* of all waves */
  bool has_overhangs;
  int64_t entries;                  /* of the first */
  size_t share_bytes, weight_bytes; /* of an entry */
} ig_waves;

/* `params` has the wave of all queries. */
ig_status ig_plan_waves(const ig_attention_plan *plan, const ig_topk_backward_params *params,
                        ig_waves *waves);

/* Steps to the next wave of the same planes, in the order of their sums. False after the last. */
bool ig_next_rows(const ig_waves *waves, const ig_geometry *geometry, ig_wave *wave);

#endif
