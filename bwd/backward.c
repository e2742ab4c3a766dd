/* The part of the attention backward that all families share. */
#include "bwd/bias/bias_gradient.h"
#include "bwd/common/family.h"
#include "bwd/pages/pages.h"
#include "bwd/short/short.h"
#include "bwd/sm90/chains.h"
#include "bwd/summed_dv/summed_dv.h"
#include "bwd/topk/topk.h"
#include "core/base/backend.h"
#include "core/base/report.h"
#include "core/base/tensor.h"
#include "core/plan/masks.h"
#include "core/plan/staging.h"

#define BACKWARD(family, ...) ig_backward_##family,
static ig_backward_family *const families[] = {IG_FAMILIES(BACKWARD)};

static ig_status run_family(ig_attention_plan *plan) {
  ig_stats_table stats = {0};
  ig_bias_parts bias_parts = ig_plan_bias_parts(plan);
  const ig_short_kernel *for_short = ig_choose_short_backward(plan);
  if (for_short != NULL) {
    IG_TRY(ig_backward_short(plan, for_short, &stats, &bias_parts));
  } else {
    const ig_family family = ig_dq_chains_bind(plan) ? IG_FAMILY_sm90_wide : plan->variant->family;
    IG_TRY(families[family](plan, &stats));
  }
  return ig_bias_gradient(plan, &stats, &bias_parts);
}

static ig_status clear_outside(ig_attention_plan *plan, bool of_keys) {
  const ig_attention_grads *grads = &plan->problem.grads;
  ig_cleared outputs[IG_MOST_CLEARED] = {{grads->dq, IG_QUERIES}};
  if (of_keys) {
    outputs[IG_DK] = (ig_cleared){grads->dk, IG_KEYS};
    outputs[IG_DV] = (ig_cleared){grads->dv, IG_KEYS};
  }
  return grads->accumulate ? IG_OK : ig_clear_outside(plan, outputs);
}

/* Of keys that were paged, no one reads the rows outside the sequences. */
static ig_status run_dense(ig_attention_plan *plan, bool was_paged) {
  const bool sums_dv = plan->problem.sums_dv;
  ig_summed_dv_params summed;
  if (sums_dv) IG_TRY(ig_stage_summed_dv(plan, &summed));
  if (plan->layout.overflowed) return IG_OK; /* the call is refused for that */
  IG_TRY(run_family(plan));
  IG_TRY(clear_outside(plan, !was_paged));
  return sums_dv ? ig_add_summed_dv(plan, &summed) : IG_OK;
}

static ig_status enqueue(ig_attention_plan *plan) {
  ig_attention *args = &plan->problem.args;
  ig_attention_grads *grads = &plan->problem.grads;
  IG_TRY(ig_choose_variant(plan, IG_PASS_backward));
  IG_TRY(ig_plan_masks(plan));
  const bool paged = plan->problem.paged;
  /* An f32 dV would show the rounding of top-k's shares, as an f32 dK would. */
  const ig_dtype gradient_dtype = grads->dv.dtype == IG_F32 ? IG_F32 : grads->dk.dtype;
  ig_paged_backward pages;
  if (paged) IG_TRY(ig_gather_pages(plan, &pages));
  if (plan->layout.overflowed) return IG_OK; /* the call is refused for that */
  IG_TRY(ig_stage_input(plan, &args->q, "q"));
  IG_TRY(ig_stage_input(plan, &args->k, "k"));
  IG_TRY(ig_stage_input(plan, &args->v, "v"));
  IG_TRY(ig_stage_input(plan, &grads->d_o, "d_o"));
  if (ig_has_key_ids(&plan->problem)) {
    IG_TRY(ig_backward_topk(plan, gradient_dtype));
    IG_TRY(clear_outside(plan, false));
  } else {
    IG_TRY(run_dense(plan, paged));
  }
  return paged ? ig_sum_into_pages(plan, &pages) : IG_OK;
}

ig_status ig_device_backward(const ig_context *context, const ig_attention_problem *problem,
                             size_t *query) {
  return ig_run_attention(context, problem, query, enqueue);
}
