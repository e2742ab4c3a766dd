/* Describes a plan's tensors to its kernels. */
#ifndef IG_CORE_PLAN_OPERANDS_H
#define IG_CORE_PLAN_OPERANDS_H

#include "core/attention/operands.h"
#include "core/plan/plan.h"

/* After ig_plan_sequences. */
ig_attention_inputs ig_inputs_of(const ig_attention_plan *plan);

ig_attention_output ig_output_of(const ig_tensor *tensor, float scale, bool accumulate);

#endif
