/* Host decisions that the top-k forward and backward share. */
#ifndef IG_CORE_TOPK_PLAN_H
#define IG_CORE_TOPK_PLAN_H

#include "core/plan/plan.h"
#include "core/topk/params.h"

/* A table of Hopper's kernels by dtype, and by whether K is wider than V. */
#define IG_LATENT_KERNELS(table, stem)                                                       \
  extern const ig_kernel stem##_f16_512, stem##_f16_576, stem##_bf16_512, stem##_bf16_576;   \
  static const ig_kernel *const table[][2] = {[IG_F16] = {&stem##_f16_512, &stem##_f16_576}, \
                                              [IG_BF16] = {&stem##_bf16_512, &stem##_bf16_576}}

/* Enqueues the check of the lengths, and notes the kernels. The wave has all queries. */
ig_status ig_plan_topk(ig_attention_plan *plan, ig_topk_inputs *inputs);

/* Hopper's kernel from that table, or NULL if they cannot stand in. */
const ig_kernel *ig_choose_latent(const ig_attention_plan *plan, const ig_kernel *const table[][2]);

static inline int64_t ig_wave_queries(const ig_wave *wave) {
  return (int64_t)wave->planes * wave->rows;
}

/* A block for each item, as far as max_sms allows. */
ig_status ig_launch_items(ig_attention_plan *plan, const ig_kernel *kernel, int64_t items,
                          const void *params);

/* The same for Hopper's kernels, whose blocks stay and take the items in turn. */
ig_status ig_launch_latent(ig_attention_plan *plan, const ig_kernel *kernel, int64_t items,
                           const void *params);

/* As store_heads (core/topk/store.cuh) takes it. */
ig_attention_output ig_topk_output(const ig_tensor *tensor, float scale, bool accumulate);

/* A tensor like LSE in the workspace. */
ig_tensor ig_take_statistic(ig_attention_plan *plan);

#endif
