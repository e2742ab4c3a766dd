/* Whether the ordered sums of dQ would hold up the sm90 backward. */
#ifndef IG_BWD_SM90_CHAINS_H
#define IG_BWD_SM90_CHAINS_H

#include "core/plan/plan.h"

/* With few heads, most key tiles wait for the one before. If this holds, the wide kernels are
 * faster in spite of their seven products, and give the same bits. */
bool ig_dq_chains_bind(ig_attention_plan *plan);

#endif
