/* The backward of top-k attention. */
#ifndef IG_BWD_TOPK_TOPK_H
#define IG_BWD_TOPK_TOPK_H

#include "core/plan/plan.h"

/* Q, K, V and dO are aligned to 16 bytes, and the keys are not paged. It writes all of dK and dV,
 * and the sequences' rows of dQ. `gradient_dtype` is f32 if the caller's dK or dV is, though they
 * may have been staged. */
ig_status ig_backward_topk(ig_attention_plan *plan, ig_dtype gradient_dtype);

#endif
