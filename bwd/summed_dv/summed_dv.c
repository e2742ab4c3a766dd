#include "bwd/summed_dv/summed_dv.h"

#include "bwd/pages/pages.h"
#include "core/plan/staging.h"

extern const ig_kernel ig_add_dv_to_dk;

static ig_tensor staged_in_f32(ig_attention_plan *plan, ig_tensor like) {
  like.dtype = IG_F32;
  return ig_staged_like(plan, &like);
}

ig_status ig_stage_summed_dv(ig_attention_plan *plan, ig_summed_dv_params *params) {
  ig_attention_grads *grads = &plan->problem.grads;
  *params = (ig_summed_dv_params){.sum = grads->dk, .accumulate = grads->accumulate};
  params->staged[IG_SCORE_OPERAND] = grads->dk = staged_in_f32(plan, grads->dk);
  params->staged[IG_VALUE_OPERAND] = grads->dv = staged_in_f32(plan, grads->dv);
  /* One flag serves all the gradients of a backward, so it will add to the staged ones too. */
  return grads->accumulate ? ig_zero_gradients(plan, &grads->dk, &grads->dv) : IG_OK;
}

ig_status ig_add_summed_dv(ig_attention_plan *plan, const ig_summed_dv_params *params) {
  const int64_t *shape = params->sum.shape;
  return ig_plan_launch_rows(plan, &ig_add_dv_to_dk,
                             shape[IG_AXIS_BATCH] * shape[IG_AXIS_ROW] * shape[IG_AXIS_HEAD],
                             params);
}
