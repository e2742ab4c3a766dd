/* What the host passes to the top-k forwards, and to the kernels of key_weights. */
#ifndef IG_FWD_TOPK_PARAMS_H
#define IG_FWD_TOPK_PARAMS_H

#include "core/topk/params.h"
#include "fwd/common/params.h"

typedef struct {
  ig_topk_inputs inputs;
  ig_attention_output o;
  ig_forward_outputs statistics;
} ig_topk_forward_params;

typedef struct {
  ig_topk_inputs inputs;
  ig_tensor lse, lse_low, weights;
} ig_key_weights_params;

#endif
