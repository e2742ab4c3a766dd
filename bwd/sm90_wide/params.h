/* What the host passes to the wide backward. */
#ifndef IG_BWD_SM90_WIDE_PARAMS_H
#define IG_BWD_SM90_WIDE_PARAMS_H

#include "bwd/common/params.h"
#include "core/sm90_wide/params.h"

typedef struct {
  ig_wide_params wide;
  ig_stats_table stats;
} ig_wide_backward_params;

#endif
