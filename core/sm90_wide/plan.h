/* Host decisions that the wide kernels share. */
#ifndef IG_CORE_SM90_WIDE_PLAN_H
#define IG_CORE_SM90_WIDE_PLAN_H

#include "core/plan/plan.h"
#include "core/sm90_wide/params.h"

typedef struct {
  ig_job job;
  const ig_tensor *output;
  float scale;
  bool has_few_rows; /* so that it is not tall */
} ig_wide_request;

/* Plans the sequences, and then each job with its schedule and its table. The caller has set the
 * fields that are for the forward. `tickets` is as for ig_plan_sequences. */
ig_status ig_wide_plan(ig_attention_plan *plan, int count, const ig_wide_request *requests,
                       uint32_t *tickets, ig_wide_params *params);

ig_status ig_wide_map(ig_side side, ig_operand operand, ig_wide_params *params);

#endif
