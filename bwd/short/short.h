/* The backward for short sequences, which stands in for any family with that family's bits. */
#ifndef IG_BWD_SHORT_SHORT_H
#define IG_BWD_SHORT_SHORT_H

#include "bwd/bias/bias_gradient.h"
#include "core/short/plan.h"

enum { IG_SHORT_BACKWARD_WARPS = 12 };

typedef struct {
  ig_attention_inputs inputs;
  ig_attention_output outputs[IG_GRADIENTS];
  ig_stats_table stats;
  ig_bias_parts bias; /* only if its parts are made here */
  ig_short_tile operands[IG_SIDES][IG_OPERANDS], weights, d_scores, bias_sums;
  int32_t group_heads;
  int32_t run;              /* the sequences of a block */
  int32_t fragments, slabs; /* a block has a warp for each pair */
  /* These two keep a NaN where the family keeps it. */
  int32_t step_rows;     /* dK and dV pass over tiles of so many queries that see no key */
  int32_t hides_weights; /* a hidden weight is 0 even in a row whose LSE is NaN */
} ig_short_backward_params;

/* NULL if the family's own kernel must or should serve the call. */
const ig_short_kernel *ig_choose_short_backward(ig_attention_plan *plan);

/* As a family's backward. It may also make the bias's parts. */
ig_status ig_backward_short(ig_attention_plan *plan, const ig_short_kernel *kernel,
                            ig_stats_table *stats, ig_bias_parts *bias);

#endif
