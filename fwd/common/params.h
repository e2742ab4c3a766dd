/* What the host passes to the forward of every family. */
#ifndef IG_FWD_COMMON_PARAMS_H
#define IG_FWD_COMMON_PARAMS_H

#include "core/attention/lengths.h"

/* What a forward writes, and the sink that goes into it. Any but O may be absent. */
typedef struct {
  ig_tensor o, lse, lse_low, max_logit;
  ig_tensor sink;
} ig_forward_outputs;

typedef struct {
  ig_lengths lengths;
  int32_t is_due; /* no kernel before has checked them */
} ig_inline_check;

#endif
