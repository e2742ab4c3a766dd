/* What the host passes to the kernel that exports the dropout mask. */
#ifndef IG_FWD_DROPOUT_MASK_DROPOUT_MASK_H
#define IG_FWD_DROPOUT_MASK_DROPOUT_MASK_H

#include "core/attention/score_terms.h"

typedef struct {
  ig_tensor keep;
  ig_score_terms terms;
} ig_dropout_mask_params;

#endif
