/* Plans and launches the portable backward. */
#include "core/portable/plan.h"
#include "bwd/common/family.h"
#include "bwd/ograd_dot_o/plan.h"
#include "bwd/portable/params.h"
#include "core/base/report.h"
#include "core/plan/sequences.h"

ig_status ig_backward_portable(ig_attention_plan *plan, ig_stats_table *stats) {
  const ig_attention_problem *problem = &plan->problem;
  const ig_attention_grads *grads = &problem->grads;
  const ig_chosen_kernel chosen = ig_choose_kernel(plan, IG_PASS_backward, INT32_MAX);
  const ig_work_rule rules[] = {
      [IG_QUERIES] =
          ig_portable_rule(plan, IG_QUERIES, ig_portable_dq_rows(chosen.tier, chosen.rows)),
      [IG_KEYS] = ig_portable_rule(plan, IG_KEYS, chosen.rows)};
  ig_schedule schedules[IG_SIDES];
  IG_TRY(ig_plan_sequences(plan, IG_SIDES, rules, schedules, NULL));

  const float scale = (float)problem->scale;
  const int64_t widest = problem->dim > problem->dim_v ? problem->dim : problem->dim_v;
  ig_portable_backward_params params = {
      .inputs = ig_inputs_of(plan),
      .work = {[IG_QUERIES] = ig_portable_work_of(&schedules[IG_QUERIES], problem->dim),
               [IG_KEYS] = ig_portable_work_of(&schedules[IG_KEYS], widest)},
      .outputs = {
          [IG_DQ] = ig_output_of(&grads->dq, scale, grads->accumulate),
          [IG_DK] = ig_output_of(&grads->dk, scale, grads->accumulate),
          [IG_DV] = ig_output_of(&grads->dv, plan->terms.dropout.keep_scale, grads->accumulate)}};
  IG_TRY(ig_portable_table(plan, IG_JOB_dq, &chosen, &params.inputs));
  IG_TRY(ig_portable_table(plan, IG_JOB_dk_dv, &chosen, &params.inputs));
  ig_ograd_dot_o_params first = {0};
  IG_TRY(ig_ograd_dot_o(plan, chosen.tier, &params.inputs.tables[IG_QUERIES], &first));
  *stats = params.stats = first.stats;
  ig_note_variant(plan, &chosen);
  const int64_t items =
      ig_portable_items(&params.work[IG_QUERIES]) + ig_portable_items(&params.work[IG_KEYS]);
  if (items > plan->device.sms) ig_plan_no_overlap(plan);
  return ig_portable_launch(plan, chosen.kernel, items, &params);
}
