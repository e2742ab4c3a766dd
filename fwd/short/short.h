/* The forward for short sequences, which stands in for any family with that family's bits. */
#ifndef IG_FWD_SHORT_SHORT_H
#define IG_FWD_SHORT_SHORT_H

#include "core/short/plan.h"
#include "fwd/common/params.h"

enum {
  IG_SHORT_FORWARD_WARPS = 4,
  IG_FEW_KEYS =
      2 * IG_KEY_TILE /* without a mask, a narrow head of the sm90 family may have so many */
};

typedef struct {
  ig_attention_inputs inputs;
  ig_forward_outputs outputs;
  ig_short_tile q, keys[IG_OPERANDS]; /* Q has 16 rows for each warp */
  int32_t warps, group_heads;
  /* A GQA group's fragments of 16 queries are cut into runs, and a block takes one. */
  int32_t run, runs;
} ig_short_forward_params;

/* NULL if the family's own kernel must or should serve the call. */
const ig_short_kernel *ig_choose_short_forward(ig_attention_plan *plan);

/* As a family's forward. */
ig_status ig_forward_short(ig_attention_plan *plan, const ig_short_kernel *kernel);

#endif
