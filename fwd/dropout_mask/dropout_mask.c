/* Exports the dropout mask. */
#include "fwd/dropout_mask/dropout_mask.h"

#include "core/base/backend.h"
#include "core/base/report.h"
#include "core/plan/plan.h"

extern const ig_kernel ig_dropout_mask;

ig_status ig_device_dropout_mask(const ig_context *context, const ig_attention_problem *problem,
                                 const ig_tensor *keep) {
  ig_attention_plan plan = {0};
  IG_TRY(ig_device_open(context, &plan.device));
  for (int axis = 0; axis < 4; axis++) {
    if (keep->shape[axis] == 0) return IG_OK;
  }
  const ig_dropout_mask_params params = {*keep, ig_score_terms_of(problem)};
  ig_note_kernels("dropout mask");
  return ig_plan_launch_rows(&plan, &ig_dropout_mask,
                             keep->shape[0] * keep->shape[1] * keep->shape[2], &params);
}
