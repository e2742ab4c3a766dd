/* Chooses a call's kernels from the tables of core/plan/variants.h. */
#ifndef IG_CORE_PLAN_DISPATCH_H
#define IG_CORE_PLAN_DISPATCH_H

#include "core/attention/operands.h"
#include "core/plan/plan.h"

typedef struct {
  const ig_kernel *kernel;
  ig_tier tier;
  int rows;
  int fitted_dims[IG_OPERANDS]; /* 0 unless it is one of IG_FITTED_KERNELS */
} ig_chosen_kernel;

/* For a kernel outside the families that exists as STEM_f32, STEM_f16 and so on. Defines `table`,
 * which gives the one for an ig_dtype. */
#define IG_KERNEL_BY_DTYPE(table, stem)       \
  IG_FLOAT_DTYPES(IG_DECLARE_FOR_DTYPE, stem) \
  static const ig_kernel *const table[] = {IG_FLOAT_DTYPES(IG_ENTRY_FOR_DTYPE, stem)}
#define IG_DECLARE_FOR_DTYPE(dtype, stem) extern const ig_kernel stem##_##dtype;
#define IG_ENTRY_FOR_DTYPE(dtype, stem) [IG_DTYPE_##dtype] = &stem##_##dtype,

/* Sets the plan's variant and pass. */
ig_status ig_choose_variant(ig_attention_plan *plan, ig_pass pass);

/* Whether the family of the plan's variant has an IG_FEATURE. */
bool ig_has_feature(const ig_attention_plan *plan, unsigned feature);

/* The variant's kernel for a pass and this call's options. A tier may come in several heights, all
 * with the same bits. It takes the tallest with at most `most_rows`, or else the shortest. */
ig_chosen_kernel ig_choose_kernel(const ig_attention_plan *plan, ig_pass pass, int most_rows);

/* Whether the biased tier can stand in for the full one. */
bool ig_has_only_bias(const ig_attention_plan *plan);

/* Whether a fitted kernel from a family's source serves the call. If so, it takes the place of the
 * kernel in any `chosen`, whose tier stays. */
bool ig_choose_fitted(const ig_attention_plan *plan, ig_family family, ig_chosen_kernel *chosen);

/* The IG_OPTIONs that the call's pass needs. */
unsigned ig_options_of(const ig_attention_plan *plan, ig_pass pass);

ig_score_terms ig_terms_in_tier(const ig_attention_plan *plan, ig_tier tier);

/* Adds the variant, the tier and any fitted dims to ig_last_kernels. */
void ig_note_variant(const ig_attention_plan *plan, const ig_chosen_kernel *chosen);

/* IG_CUDA_PORTABLE asks for the kernels that every GPU has. */
bool ig_may_run(const ig_attention_plan *plan, ig_isa isa);

#endif
