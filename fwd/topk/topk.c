#include "fwd/topk/topk.h"

#include "core/base/report.h"
#include "core/topk/plan.h"
#include "fwd/common/family.h"
#include "fwd/topk/params.h"

IG_KERNEL_BY_DTYPE(forwards, ig_forward_topk);
IG_LATENT_KERNELS(latent_forwards, ig_forward_latent);
IG_KERNEL_BY_DTYPE(weighers, ig_key_weights);
IG_LATENT_KERNELS(latent_weighers, ig_latent_weights);

static ig_status attend(ig_attention_plan *plan, const ig_topk_forward_params *params) {
  const int64_t queries = ig_wave_queries(&params->inputs.wave);
  const ig_kernel *latent = ig_choose_latent(plan, latent_forwards);
  if (latent != NULL) {
    return ig_launch_latent(plan, latent,
                            queries * ig_tiles_for(params->inputs.group, IG_PART_HEADS), params);
  }
  return ig_launch_items(plan, forwards[plan->problem.args.q.dtype],
                         queries * ig_tiles_for(params->inputs.group, IG_WARP_HEADS), params);
}

static ig_status weigh_keys(ig_attention_plan *plan, const ig_topk_forward_params *forward) {
  ig_key_weights_params params = {forward->inputs, forward->statistics.lse,
                                  forward->statistics.lse_low, plan->problem.args.key_weights};
  params.inputs.faults = NULL;
  const int64_t queries = ig_wave_queries(&params.inputs.wave);
  const ig_kernel *latent =
      params.inputs.group > 0 ? ig_choose_latent(plan, latent_weighers) : NULL;
  IG_TRY(latent != NULL
             ? ig_launch_latent(plan, latent, queries, &params)
             : ig_launch_items(plan, weighers[plan->problem.args.q.dtype], queries, &params));
  return ig_clear_outside(plan, (ig_cleared[IG_MOST_CLEARED]){{params.weights, IG_QUERIES}});
}

ig_status ig_forward_topk(ig_attention_plan *plan) {
  const ig_attention *args = &plan->problem.args;
  ig_topk_forward_params params = {.o = ig_topk_output(&args->o, 1, false),
                                   .statistics = ig_forward_outputs_of(plan)};
  IG_TRY(ig_plan_topk(plan, &params.inputs));
  params.inputs.faults = plan->faults;
  if (!ig_present(&args->key_weights) || args->key_weights.shape[3] == 0)
    return attend(plan, &params);
  if (!ig_present(&args->lse)) params.statistics.lse = ig_take_statistic(plan);
  if (!ig_present(&args->lse_low)) params.statistics.lse_low = ig_take_statistic(plan);
  IG_TRY(attend(plan, &params));
  return weigh_keys(plan, &params);
}
