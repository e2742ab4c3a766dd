/* What the host passes to the portable forward. */
#ifndef IG_FWD_PORTABLE_PARAMS_H
#define IG_FWD_PORTABLE_PARAMS_H

#include "core/portable/params.h"
#include "fwd/common/params.h"

typedef struct {
  ig_attention_inputs inputs;
  ig_portable_work work;
  ig_attention_output o;
  ig_forward_outputs outputs;
  ig_inline_check check;
} ig_portable_forward_params;

#endif
