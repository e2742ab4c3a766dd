/* Host decisions that the kernels for short sequences share. */
#ifndef IG_CORE_SHORT_PLAN_H
#define IG_CORE_SHORT_PLAN_H

#include "core/plan/dispatch.h"
#include "core/short/params.h"

typedef struct {
  const ig_kernel *kernel;
  ig_dtype dtype;
  int width;
  ig_tier tier;
} ig_short_kernel;

/* Both take a stem, and then a row of IG_SHORT_KERNELS. */
#define IG_DECLARE_SHORT_KERNEL(stem, dtype, width, tier) \
  extern const ig_kernel stem##_##dtype##_##width##_##tier;
#define IG_SHORT_KERNEL(stem, dtype, width, tier) \
  {&stem##_##dtype##_##width##_##tier, IG_DTYPE_##dtype, width, IG_TIER_##tier},

/* The first that serves the call's dtype, dims and options, or NULL. The last of `kernels` is all
 * zeros. It is the caller who knows whether the full tier has its family's bits. */
const ig_short_kernel *ig_choose_short(const ig_attention_plan *plan,
                                       const ig_short_kernel *kernels);

/* Whether no sequence has more than IG_SHORT_ROWS queries or keys. */
static inline bool ig_is_short(const ig_geometry *geometry) {
  return geometry->max_q <= IG_SHORT_ROWS && geometry->max_k <= IG_SHORT_ROWS;
}

/* The columns that a kernel's products take of an operand. */
static inline int64_t ig_short_columns(const ig_attention_plan *plan, const ig_short_kernel *kernel,
                                       ig_operand operand) {
  if (kernel->width != 0) return kernel->width;
  return operand == IG_SCORE_OPERAND ? plan->problem.dim : plan->problem.dim_v;
}

/* Adds a tile to a block's shared memory. Its sides are rounded up to multiples of 16. */
ig_short_tile ig_add_short_tile(ig_block_size *size, int64_t rows, int64_t columns);

/* Adds the variant that it stands in for to ig_last_kernels. */
void ig_note_short(const ig_attention_plan *plan);

/* In the place of ig_plan_sequences. */
ig_status ig_plan_short_sequences(ig_attention_plan *plan);

#endif
