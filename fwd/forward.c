/* The part of the attention forward that all families share. */
#include <math.h>

#include "core/base/backend.h"
#include "core/base/report.h"
#include "core/plan/masks.h"
#include "core/plan/sequences.h"
#include "core/plan/staging.h"
#include "fwd/common/family.h"
#include "fwd/merge/merge_splits.h"
#include "fwd/short/short.h"
#include "fwd/topk/topk.h"

#define FORWARD(family, ...) ig_forward_##family,
static ig_forward_family *const families[] = {IG_FAMILIES(FORWARD)};

static bool takes_fast_stores(const ig_tensor *o) {
  if (o->dtype != IG_F32) return ig_rows_in_vectors(o);
  return ig_rows_empty(o) || (ig_rows_aligned(o, 8) && o->shape[IG_AXIS_DIM] % 2 == 0);
}

static ig_status run_family(ig_attention_plan *plan) {
  const ig_short_kernel *for_short = ig_choose_short_forward(plan);
  if (for_short != NULL) return ig_forward_short(plan, for_short);
  /* Only the wide family reads K once where it is V too. */
  const bool is_fitted =
      !ig_values_are_keys(&plan->problem) && ig_choose_fitted(plan, IG_FAMILY_sm90, NULL);
  IG_TRY(families[is_fitted ? IG_FAMILY_sm90 : plan->variant->family](plan));
  return ig_merge_splits(plan);
}

static ig_status write_o(ig_attention_plan *plan) {
  ig_attention *args = &plan->problem.args;
  const ig_tensor o = args->o;
  if (takes_fast_stores(&o)) return run_family(plan);
  args->o = ig_staged_like(plan, &o);
  IG_TRY(run_family(plan));
  return ig_copy_rows(plan, &args->o, &o, "o");
}

static ig_status enqueue(ig_attention_plan *plan) {
  ig_attention *args = &plan->problem.args;
  IG_TRY(ig_choose_variant(plan, IG_PASS_forward));
  IG_TRY(ig_plan_masks(plan));
  IG_TRY(ig_stage_input(plan, &args->q, "q"));
  IG_TRY(ig_stage_input(plan, &args->k, "k"));
  const bool has_ids = ig_has_key_ids(&plan->problem);
  if (has_ids || !ig_takes_transposed_values(plan)) IG_TRY(ig_stage_input(plan, &args->v, "v"));
  const ig_tensor o = args->o;
  IG_TRY(has_ids ? ig_forward_topk(plan) : write_o(plan));
  return ig_clear_outside(
      plan, (ig_cleared[IG_MOST_CLEARED]){{.tensor = o, .side = IG_QUERIES},
                                          ig_cleared_statistic(&args->lse, -INFINITY),
                                          ig_cleared_statistic(&args->lse_low, 0),
                                          ig_cleared_statistic(&args->max_logit, -INFINITY)});
}

ig_status ig_device_forward(const ig_context *context, const ig_attention_problem *problem,
                            size_t *query) {
  return ig_run_attention(context, problem, query, enqueue);
}
