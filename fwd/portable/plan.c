/* Plans and launches the portable forward. */
#include "core/portable/plan.h"
#include "core/base/report.h"
#include "core/plan/sequences.h"
#include "fwd/common/family.h"
#include "fwd/portable/params.h"

ig_status ig_forward_portable(ig_attention_plan *plan) {
  const ig_attention *args = &plan->problem.args;
  const ig_chosen_kernel chosen = ig_choose_kernel(plan, IG_PASS_forward, INT32_MAX);
  const ig_work_rule rule = ig_portable_rule(plan, IG_QUERIES, chosen.rows);
  ig_schedule schedule;
  IG_TRY(ig_plan_sequences(plan, 1, &rule, &schedule, NULL));
  if (schedule.most_items == 0) return IG_OK;
  ig_portable_forward_params params = {.inputs = ig_inputs_of(plan),
                                       .work = ig_portable_work_of(&schedule, plan->problem.dim_v),
                                       .o = ig_output_of(&args->o, 1, false),
                                       .outputs = ig_forward_outputs_of(plan),
                                       .check = ig_inline_check_of(plan)};
  params.inputs.terms = ig_terms_in_tier(plan, chosen.tier);
  IG_TRY(ig_portable_table(plan, IG_JOB_output, &chosen, &params.inputs));
  ig_note_variant(plan, &chosen);
  return ig_portable_launch(plan, chosen.kernel, ig_portable_items(&params.work), &params);
}
