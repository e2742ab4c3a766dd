#include "core/plan/operands.h"

#include "core/plan/staging.h"

ig_attention_inputs ig_inputs_of(const ig_attention_plan *plan) {
  const ig_attention *args = &plan->problem.args;
  return (ig_attention_inputs){
      .operands =
          {[IG_QUERIES] = {args->q, plan->problem.grads.d_o}, [IG_KEYS] = {args->k, args->v}},
      .geometry = plan->geometry,
      .terms = plan->terms,
      .splits = plan->splits,
      .pages = ig_pages_of(&plan->problem)};
}

ig_attention_output ig_output_of(const ig_tensor *tensor, float scale, bool accumulate) {
  return (ig_attention_output){*tensor, scale, accumulate,
                               !accumulate && ig_rows_aligned(tensor, 16)};
}
