/* Plans and launches the backward for wide heads. */
#include "core/sm90_wide/plan.h"
#include "bwd/common/family.h"
#include "bwd/ograd_dot_o/plan.h"
#include "bwd/sm90_wide/params.h"
#include "core/base/report.h"

ig_status ig_backward_sm90_wide(ig_attention_plan *plan, ig_stats_table *stats) {
  const ig_attention_grads *grads = &plan->problem.grads;
  const ig_chosen_kernel chosen = ig_choose_kernel(plan, IG_PASS_backward, INT32_MAX);
  const float scale = (float)plan->problem.scale;
  /* In the kernel's order. The items that own keys are the longer ones, so they go first. */
  const ig_wide_request requests[IG_WIDE_MOST_JOBS] = {
      {IG_JOB_dk, &grads->dk, scale},
      {IG_JOB_dv, &grads->dv, plan->terms.dropout.keep_scale},
      {IG_JOB_dq, &grads->dq, scale}};
  ig_wide_backward_params params = {.wide = {.pack = 1}};
  ig_wide_params *wide = &params.wide;
  IG_TRY(ig_wide_plan(plan, IG_WIDE_MOST_JOBS, requests, NULL, wide));
  /* The full tier has no registers for it. */
  wide->sums_both = chosen.tier == IG_TIER_plain &&
                    wide->slabs[IG_SCORE_OPERAND] <= IG_WIDE_RUN / 2 &&
                    wide->slabs[IG_VALUE_OPERAND] <= IG_WIDE_RUN / 2;
  wide->tickets = ig_plan_take(plan, IG_WIDE_MOST_JOBS, sizeof *wide->tickets);
  ig_ograd_dot_o_params first = {.counters = wide->tickets, .counter_count = IG_WIDE_MOST_JOBS};
  IG_TRY(ig_ograd_dot_o(plan, chosen.tier, &wide->jobs[IG_WIDE_MOST_JOBS - 1].table, &first));
  *stats = params.stats = first.stats;
  if (plan->dry) return IG_OK;

  for (ig_side side = 0; side < IG_SIDES; side++) {
    IG_TRY(ig_wide_map(side, IG_SCORE_OPERAND, wide));
    IG_TRY(ig_wide_map(side, IG_VALUE_OPERAND, wide));
  }
  int64_t items = 0;
  for (int i = 0; i < IG_WIDE_MOST_JOBS; i++) items += wide->jobs[i].schedule.most_items;
  ig_note_variant(plan, chosen.tier);
  return ig_plan_launch(plan, chosen.kernel, ig_clamp(items, 1, plan->device.sms), &params);
}
