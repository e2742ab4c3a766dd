/* The part of the attention backward that all families share. */
#include "bwd/backward.h"

#include <math.h>

#include "core/backend.h"
#include "core/report.h"
#include "core/sequences.h"
#include "core/staging.h"
#include "core/tensor.h"

extern const ig_kernel ig_ograd_dot_o_kernel, ig_sum_sink_gradient;

ig_status ig_ograd_dot_o(ig_attention_plan *plan, ig_tier tier, ig_ograd_dot_o_params *params) {
  const ig_attention *args = &plan->problem.args;
  const ig_attention_grads *grads = &plan->problem.grads;
  const int64_t heads = plan->geometry.heads_q;
  const int64_t blocks = ig_row_blocks(&plan->geometry, IG_QUERIES);
  const int64_t pairs = ig_row_groups(&plan->geometry, IG_QUERIES, 2);
  params->blocks = blocks;
  params->o = args->o;
  params->d_o = grads->d_o;
  params->lse = args->lse;
  params->d_lse = grads->d_lse;
  params->geometry = plan->geometry;
  params->lse_factor = tier == IG_TIER_full ? 1 : (float)M_LOG2E;
  params->vectors = args->o.dtype != IG_F32 && ig_rows_in_vectors(&args->o);
  params->stats = (ig_stats_table){ig_plan_take(plan, pairs, heads * sizeof(ig_row_stats)), pairs};
  if (ig_present(&grads->d_sink)) {
    params->sink = args->sink;
    params->sink_parts = ig_plan_take(plan, blocks, heads * sizeof *params->sink_parts);
  }
  if (plan->layout.overflowed) return IG_OK; /* the call is refused for that */
  IG_TRY(ig_plan_launch_rows(plan, &ig_ograd_dot_o_kernel, blocks * heads, params));
  if (!ig_present(&grads->d_sink) || heads == 0) return IG_OK;
  const ig_sum_sink_params sum = {grads->d_sink, params->sink_parts, blocks, grads->accumulate};
  return ig_plan_launch(plan, &ig_sum_sink_gradient, ig_clamp(heads, 1, plan->device.sms), &sum);
}

static ig_status enqueue(ig_attention_plan *plan) {
  ig_attention *args = &plan->problem.args;
  ig_attention_grads *grads = &plan->problem.grads;
  IG_TRY(ig_stage_input(plan, &args->q, "q"));
  IG_TRY(ig_stage_input(plan, &args->k, "k"));
  IG_TRY(ig_stage_input(plan, &args->v, "v"));
  IG_TRY(ig_stage_input(plan, &grads->d_o, "d_o"));
  ig_stats_table stats = {0};
  static ig_status (*const families[])(ig_attention_plan *, ig_stats_table *) = {
      [IG_FAMILY_sm90] = ig_backward_sm90,
      [IG_FAMILY_sm90_wide] = ig_backward_wide,
      [IG_FAMILY_portable] = ig_backward_portable};
  IG_TRY(families[plan->variant->family](plan, &stats));
  if (ig_present(&grads->d_bias)) IG_TRY(ig_bias_gradient(plan, &stats));
  if (grads->accumulate) return IG_OK;
  return ig_clear_outside(
      plan, (ig_cleared[]){{grads->dq, IG_QUERIES}, {grads->dk, IG_KEYS}, {grads->dv, IG_KEYS}});
}

ig_status ig_device_backward(const ig_context *context, const ig_attention_problem *problem,
                             size_t *query) {
  return ig_run_attention(context, problem, query, enqueue);
}
