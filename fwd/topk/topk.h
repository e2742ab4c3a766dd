/* The forward of top-k attention. */
#ifndef IG_FWD_TOPK_TOPK_H
#define IG_FWD_TOPK_TOPK_H

#include "core/plan/plan.h"

/* Q, K and V are aligned to 16 bytes. It writes all of key_weights, and the sequences' rows of the
 * other outputs, in any layout. */
ig_status ig_forward_topk(ig_attention_plan *plan);

#endif
