/* The bias gradient. */
#ifndef IG_BWD_BIAS_BIAS_GRADIENT_H
#define IG_BWD_BIAS_BIAS_GRADIENT_H

#include "bwd/common/params.h"
#include "core/plan/plan.h"

enum { IG_BIAS_TILE = 64 };

/* As IG_SHORT_KERNELS. */
#define IG_NARROW_BIAS_KERNELS(X) \
  X(bf16, 32, biased) X(bf16, 64, biased) X(f16, 32, biased) X(f16, 64, biased)

/* A bias with few tiles would leave the GPU idle, so the scores that share it are cut into parts:
 * runs of sequences, of query tiles and of heads, along the axes that it broadcasts. That follows
 * from the call's shape alone. */
typedef struct {
  /* As [batch, query, head, key], where the batch holds one part after another. With one part it is
   * d_bias itself. */
  ig_attention_output sums;
  int32_t batch; /* of d_bias */
  int32_t runs[IG_AXIS_DIM], counts[IG_AXIS_DIM];
  int32_t count;    /* 0: there is nothing to write */
  int32_t are_made; /* by the backward's main kernel */
} ig_bias_parts;

typedef struct {
  ig_attention_inputs inputs;
  ig_bias_parts parts;
  ig_stats_table stats;
  int64_t items;
} ig_bias_gradient_params;

typedef struct {
  ig_bias_parts parts;
  ig_attention_output d_bias;
  uint32_t elements;
  int32_t lane_bits; /* 2 ^ lane_bits lanes share an element */
} ig_sum_bias_params;

ig_bias_parts ig_plan_bias_parts(ig_attention_plan *plan);

/* Whether d_bias has an element for each score of the longest sequence, in each head. */
bool ig_only_sequences_share(const ig_attention_plan *plan, const ig_bias_parts *parts);

/* After a family's backward, which a bias puts in the full tier. It writes all of d_bias. */
ig_status ig_bias_gradient(ig_attention_plan *plan, const ig_stats_table *stats,
                           const ig_bias_parts *parts);

#endif
