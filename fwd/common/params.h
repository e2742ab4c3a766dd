/* What the host passes to the forward of every family. */
#ifndef IG_FWD_COMMON_PARAMS_H
#define IG_FWD_COMMON_PARAMS_H

#include "isograd.h"

/* What a row gives beside O. Any may be absent. */
typedef struct {
  ig_tensor lse, lse_low, max_logit;
  ig_tensor shift, sum; /* of a split: in place of its LSE */
  ig_tensor sink;
} ig_forward_statistics;

#endif
