/* The forward of each family. */
#ifndef IG_FWD_COMMON_FAMILY_H
#define IG_FWD_COMMON_FAMILY_H

#include "core/plan/dispatch.h"
#include "core/plan/sequences.h"
#include "fwd/common/params.h"

/* A family's forward. Q, K and V are aligned to 16 bytes, unless ig_takes_transposed_values holds
 * for V. O is aligned too if it has 16-bit elements, and otherwise takes stores of two floats. It
 * calls ig_plan_sequences once, and writes the sequences' rows, or their parts if they are split.
 */
typedef ig_status ig_forward_family(ig_attention_plan *plan);
#define IG_DECLARE_FORWARD(family, ...) ig_forward_family ig_forward_##family;
IG_FAMILIES(IG_DECLARE_FORWARD)

static inline ig_forward_outputs ig_forward_outputs_of(const ig_attention_plan *plan) {
  const ig_attention *args = &plan->problem.args;
  return (ig_forward_outputs){args->o, args->lse, args->lse_low, args->max_logit, args->sink};
}

/* After ig_plan_sequences. */
static inline ig_inline_check ig_inline_check_of(const ig_attention_plan *plan) {
  return (ig_inline_check){ig_lengths_of(plan), plan->checks_inline ? 1 : 0};
}

#endif
