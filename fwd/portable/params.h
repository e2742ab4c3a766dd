/* What the host passes to the portable forward. */
#ifndef IG_FWD_PORTABLE_PARAMS_H
#define IG_FWD_PORTABLE_PARAMS_H

#include "core/portable/params.h"
#include "fwd/common/params.h"

/* Split s of head h writes head s * heads_q + h. */
typedef struct {
  ig_attention_inputs inputs;
  ig_portable_work work;
  ig_attention_output o;
  ig_forward_statistics statistics;
} ig_portable_forward_params;

#endif
