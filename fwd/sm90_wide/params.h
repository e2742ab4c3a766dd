/* What the host passes to the wide forward. */
#ifndef IG_FWD_SM90_WIDE_PARAMS_H
#define IG_FWD_SM90_WIDE_PARAMS_H

#include "core/sm90_wide/params.h"
#include "fwd/common/params.h"

typedef struct {
  ig_wide_params wide;
  ig_forward_outputs outputs;
  ig_inline_check check;
} ig_wide_forward_params;

#endif
