/* The part of the attention backward that all families share. */
#include "bwd/bias/bias_gradient.h"
#include "bwd/common/family.h"
#include "core/base/backend.h"
#include "core/base/report.h"
#include "core/base/tensor.h"
#include "core/plan/staging.h"

#define BACKWARD(family, ...) ig_backward_##family,
static ig_backward_family *const families[] = {IG_FAMILIES(BACKWARD)};

static ig_status enqueue(ig_attention_plan *plan) {
  ig_attention *args = &plan->problem.args;
  ig_attention_grads *grads = &plan->problem.grads;
  IG_TRY(ig_choose_variant(plan, IG_PASS_backward));
  IG_TRY(ig_stage_input(plan, &args->q, "q"));
  IG_TRY(ig_stage_input(plan, &args->k, "k"));
  IG_TRY(ig_stage_input(plan, &args->v, "v"));
  IG_TRY(ig_stage_input(plan, &grads->d_o, "d_o"));
  ig_stats_table stats = {0};
  IG_TRY(families[plan->variant->family](plan, &stats));
  if (ig_present(&grads->d_bias)) IG_TRY(ig_bias_gradient(plan, &stats));
  if (grads->accumulate) return IG_OK;
  return ig_clear_outside(plan,
                          (ig_cleared[IG_MOST_CLEARED]){
                              {grads->dq, IG_QUERIES}, {grads->dk, IG_KEYS}, {grads->dv, IG_KEYS}});
}

ig_status ig_device_backward(const ig_context *context, const ig_attention_problem *problem,
                             size_t *query) {
  return ig_run_attention(context, problem, query, enqueue);
}
