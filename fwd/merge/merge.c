/* Launches the merge of two attention results. */
#include "core/base/backend.h"
#include "core/base/report.h"
#include "core/plan/plan.h"

extern const ig_kernel ig_merge_pair;

ig_status ig_device_merge(const ig_context *context, const ig_merge_problem *problem) {
  ig_attention_plan plan = {0};
  IG_TRY(ig_device_open(context, &plan.device));
  if (problem->rows == 0) return IG_OK;
  ig_note_kernels("merge");
  return ig_plan_launch_rows(&plan, &ig_merge_pair, problem->rows, problem);
}
