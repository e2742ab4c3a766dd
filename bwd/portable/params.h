/* What the host passes to the portable backward. */
#ifndef IG_BWD_PORTABLE_PARAMS_H
#define IG_BWD_PORTABLE_PARAMS_H

#include "bwd/common/params.h"
#include "core/portable/params.h"

typedef struct {
  ig_attention_inputs inputs;
  ig_portable_work work[IG_SIDES]; /* by the side that the items own */
  ig_attention_output outputs[IG_GRADIENTS];
  ig_stats_table stats;
} ig_portable_backward_params;

#endif
