/* The bias gradient. */
#ifndef IG_BWD_BIAS_BIAS_GRADIENT_H
#define IG_BWD_BIAS_BIAS_GRADIENT_H

#include "bwd/common/params.h"
#include "core/plan/plan.h"

enum { IG_BIAS_TILE = 64 };

typedef struct {
  ig_attention_inputs inputs;
  ig_attention_output d_bias; /* as [batch, query, head, key] */
  ig_stats_table stats;
  int64_t items;
} ig_bias_gradient_params;

/* After a family's backward, which a bias puts in the full tier. It writes all of d_bias. */
ig_status ig_bias_gradient(ig_attention_plan *plan, const ig_stats_table *stats);

#endif
