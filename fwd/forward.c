/* The part of the attention forward that both families share. */
#include "fwd/forward.h"

#include "core/backend.h"
#include "core/report.h"
#include "core/sequences.h"
#include "core/staging.h"

static bool takes_fast_stores(const ig_tensor *o) {
  if (o->dtype != IG_F32) return ig_rows_in_vectors(o);
  return ig_rows_empty(o) || (ig_rows_aligned(o, 8) && o->shape[IG_AXIS_DIM] % 2 == 0);
}

static ig_status enqueue(ig_attention_plan *plan) {
  ig_attention *args = &plan->problem.args;
  IG_TRY(ig_stage_input(plan, &args->q, "q"));
  IG_TRY(ig_stage_input(plan, &args->k, "k"));
  IG_TRY(ig_stage_input(plan, &args->v, "v"));
  const ig_tensor o = args->o;
  const bool staged = !takes_fast_stores(&o);
  if (staged) args->o = ig_staged_like(plan, &o);
  IG_TRY(plan->variant->family == IG_FAMILY_sm90 ? ig_forward_sm90(plan)
                                                 : ig_forward_portable(plan));
  if (staged) IG_TRY(ig_copy_rows(plan, &args->o, &o, "o"));
  return ig_clear_outside(plan, (ig_cleared[]){{.tensor = o, .side = IG_QUERIES},
                                               ig_cleared_statistic(&args->lse),
                                               ig_cleared_statistic(&args->max_logit)});
}

ig_status ig_device_forward(const ig_context *context, const ig_attention_problem *problem,
                            size_t *query) {
  return ig_run_attention(context, problem, query, enqueue);
}
