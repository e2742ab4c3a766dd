#include "core/topk/plan.h"

#include "core/base/report.h"
#include "core/plan/dispatch.h"
#include "core/plan/sequences.h"
#include "core/plan/staging.h"

static bool is_latent(const ig_attention_plan *plan) {
  const ig_attention_problem *problem = &plan->problem;
  return ig_may_run(plan, IG_ISA_sm90a) && problem->args.q.dtype != IG_F32 &&
         (problem->dim == IG_MAX_DIM || problem->dim == IG_MAX_DIM_V) &&
         problem->dim_v == IG_MAX_DIM_V && ig_values_are_keys(problem);
}

const ig_kernel *ig_choose_latent(const ig_attention_plan *plan,
                                  const ig_kernel *const table[][2]) {
  const ig_attention_problem *problem = &plan->problem;
  return is_latent(plan) ? table[problem->args.q.dtype][problem->dim > problem->dim_v] : NULL;
}

ig_status ig_plan_topk(ig_attention_plan *plan, ig_topk_inputs *inputs) {
  const ig_attention_problem *problem = &plan->problem;
  const ig_attention *args = &problem->args;
  const int64_t group = problem->heads_k > 0 ? problem->heads_q / problem->heads_k : 0;
  const int64_t planes = args->q.shape[IG_AXIS_BATCH] * problem->heads_k;
  const int64_t rows = args->q.shape[IG_AXIS_ROW];
  const int64_t plane_items =
      ig_clamp(rows, 1, INT32_MAX) * ig_clamp(ig_tiles_for(group, IG_WARP_HEADS), 1, INT32_MAX);
  if (planes > INT32_MAX / plane_items) {
    return ig_fail(IG_UNSUPPORTED,
                   "attention.key_ids: queries times heads, counted in runs of %d of a GQA group, "
                   "must be under 2^31",
                   IG_WARP_HEADS);
  }
  IG_TRY(ig_check_lengths(plan));
  *inputs = (ig_topk_inputs){
      .operands = {[IG_QUERIES] = {args->q, problem->grads.d_o}, [IG_KEYS] = {args->k, args->v}},
      .ids = args->key_ids,
      .geometry = plan->geometry,
      .terms = plan->terms,
      .pages = ig_pages_of(problem),
      .slots = (int32_t)args->key_ids.shape[3],
      .group = (int32_t)group,
      .wave = {.planes = (uint32_t)planes, .rows = (int32_t)rows}};
  /* Without shaping, the softmax applies the scale in the fma that it has anyway. */
  inputs->terms.is_natural = ig_logit_options(problem) != 0;
  if (plan->dry) return IG_OK;
  ig_note_kernels("top-k %s", ig_dtype_name(args->q.dtype));
  if (is_latent(plan)) ig_note_kernels("fitted to %d/%d", (int)problem->dim, (int)problem->dim_v);
  return IG_OK;
}

ig_status ig_launch_items(ig_attention_plan *plan, const ig_kernel *kernel, int64_t items,
                          const void *params) {
  if (items == 0) return IG_OK;
  const int64_t most = plan->sms_are_limited ? plan->device.sms : INT32_MAX;
  return ig_plan_launch(plan, kernel, ig_clamp(items, 1, most), params);
}

ig_status ig_launch_latent(ig_attention_plan *plan, const ig_kernel *kernel, int64_t items,
                           const void *params) {
  return ig_launch_items(plan, kernel, ig_clamp(items, 0, plan->device.sms), params);
}

ig_attention_output ig_topk_output(const ig_tensor *tensor, float scale, bool accumulate) {
  const bool in_vectors = !accumulate && tensor->dtype != IG_F32 && ig_rows_in_vectors(tensor);
  return (ig_attention_output){*tensor, scale, accumulate, in_vectors};
}

ig_tensor ig_take_statistic(ig_attention_plan *plan) {
  const int64_t *q = plan->problem.args.q.shape;
  void *data = ig_plan_take(plan, (uint64_t)q[IG_AXIS_BATCH] * (uint64_t)q[IG_AXIS_ROW],
                            (uint64_t)q[IG_AXIS_HEAD] * sizeof(float));
  return ig_tensor3(data, IG_F32, q[IG_AXIS_BATCH], q[IG_AXIS_HEAD], q[IG_AXIS_ROW]);
}
