/* The part of the attention backward that all families share. */
#include "bwd/bias/bias_gradient.h"
#include "bwd/common/family.h"
#include "bwd/pages/pages.h"
#include "bwd/short/short.h"
#include "bwd/sm90/chains.h"
#include "core/base/backend.h"
#include "core/base/report.h"
#include "core/base/tensor.h"
#include "core/plan/masks.h"
#include "core/plan/staging.h"

#define BACKWARD(family, ...) ig_backward_##family,
static ig_backward_family *const families[] = {IG_FAMILIES(BACKWARD)};

static ig_status enqueue(ig_attention_plan *plan) {
  ig_attention *args = &plan->problem.args;
  ig_attention_grads *grads = &plan->problem.grads;
  IG_TRY(ig_choose_variant(plan, IG_PASS_backward));
  IG_TRY(ig_plan_masks(plan));
  const bool paged = plan->problem.paged;
  ig_paged_backward pages;
  if (paged) IG_TRY(ig_gather_pages(plan, &pages));
  if (plan->layout.overflowed) return IG_OK; /* the call is refused for that */
  IG_TRY(ig_stage_input(plan, &args->q, "q"));
  IG_TRY(ig_stage_input(plan, &args->k, "k"));
  IG_TRY(ig_stage_input(plan, &args->v, "v"));
  IG_TRY(ig_stage_input(plan, &grads->d_o, "d_o"));
  ig_stats_table stats = {0};
  ig_bias_parts bias_parts = ig_plan_bias_parts(plan);
  const ig_short_kernel *for_short = ig_choose_short_backward(plan);
  if (for_short != NULL) {
    IG_TRY(ig_backward_short(plan, for_short, &stats, &bias_parts));
  } else {
    IG_TRY(families[ig_dq_chains_bind(plan) ? IG_FAMILY_sm90_wide : plan->variant->family](plan,
                                                                                           &stats));
  }
  IG_TRY(ig_bias_gradient(plan, &stats, &bias_parts));
  ig_cleared outputs[IG_MOST_CLEARED] = {{grads->dq, IG_QUERIES}};
  if (paged) {
    IG_TRY(ig_sum_into_pages(plan, &pages));
  } else {
    outputs[IG_DK] = (ig_cleared){grads->dk, IG_KEYS};
    outputs[IG_DV] = (ig_cleared){grads->dv, IG_KEYS};
  }
  return grads->accumulate ? IG_OK : ig_clear_outside(plan, outputs);
}

ig_status ig_device_backward(const ig_context *context, const ig_attention_problem *problem,
                             size_t *query) {
  return ig_run_attention(context, problem, query, enqueue);
}
