/* A dense backward whose dv is a view of dk. It writes both in f32 in the workspace, and one more
 * kernel adds them and rounds once. */
#ifndef IG_BWD_SUMMED_DV_SUMMED_DV_H
#define IG_BWD_SUMMED_DV_SUMMED_DV_H

#include "core/attention/operands.h"
#include "core/plan/plan.h"

typedef struct {
  ig_tensor staged[IG_OPERANDS];
  ig_tensor sum;
  int32_t accumulate;
} ig_summed_dv_params;

/* The plan's problem then has the staged dK and dV. */
ig_status ig_stage_summed_dv(ig_attention_plan *plan, ig_summed_dv_params *params);

/* After that problem's backward, which has written all their rows. */
ig_status ig_add_summed_dv(ig_attention_plan *plan, const ig_summed_dv_params *params);

#endif
