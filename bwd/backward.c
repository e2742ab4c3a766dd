/* The part of the attention backward that all families share. */
#include "bwd/common/family.h"

#include <math.h>

#include "core/base/backend.h"
#include "core/base/report.h"
#include "core/base/tensor.h"
#include "core/plan/sequences.h"
#include "core/plan/staging.h"
#include "core/portable/plan.h"

extern const ig_kernel ig_ograd_dot_o_bf16, ig_ograd_dot_o_f16, ig_ograd_dot_o_f32;
extern const ig_kernel ig_sum_sink_gradient;

/* Short sequences would leave most of a block's warps idle, so an item then has several heads. */
static void share_out_rows(const ig_geometry *geometry, ig_ograd_dot_o_params *params) {
  params->item_heads = IG_STATS_ITEM_ROWS /
                       (int32_t)ig_clamp(ig_tiles_for(geometry->max_q, IG_WARP_ROWS) * IG_WARP_ROWS,
                                         IG_WARP_ROWS, IG_STATS_ITEM_ROWS);
  params->head_groups = (int32_t)ig_tiles_for(geometry->heads_q, params->item_heads);
  params->items = ig_row_groups(geometry, IG_QUERIES, IG_STATS_ITEM_ROWS) * params->head_groups;
}

static ig_status launch_ograd_dot_o(ig_attention_plan *plan, ig_ograd_dot_o_params *params) {
  static const ig_kernel *const kernels[] = {[IG_F32] = &ig_ograd_dot_o_f32,
                                             [IG_F16] = &ig_ograd_dot_o_f16,
                                             [IG_BF16] = &ig_ograd_dot_o_bf16};
  share_out_rows(&plan->geometry, params);
  /* The workspace's size does not follow the number of multiprocessors. */
  const int64_t most = ig_clamp(params->items, 1, IG_MOST_STATS_BLOCKS);
  params->stats.large_flags = ig_plan_take(plan, most, sizeof *params->stats.large_flags);
  const int64_t resident =
      (int64_t)plan->device.sms * (plan->sms_are_limited ? 1 : IG_STATS_BLOCKS_PER_SM);
  params->stats.flag_count = (int32_t)ig_clamp(most, 1, resident);
  return ig_plan_launch(plan, kernels[plan->problem.args.q.dtype], params->stats.flag_count,
                        params);
}

ig_status ig_ograd_dot_o(ig_attention_plan *plan, ig_tier tier, const ig_tile_table *table,
                         ig_ograd_dot_o_params *params) {
  const ig_attention *args = &plan->problem.args;
  const ig_attention_grads *grads = &plan->problem.grads;
  const int64_t heads = plan->geometry.heads_q;
  const int64_t blocks = ig_row_blocks(&plan->geometry, IG_QUERIES);
  const int64_t pairs = ig_row_groups(&plan->geometry, IG_QUERIES, 2);
  params->inputs = ig_portable_inputs_of(plan);
  params->inputs.tables[IG_QUERIES] = *table;
  params->blocks = blocks;
  params->o = args->o;
  params->lse = args->lse;
  params->lse_low = args->lse_low;
  params->d_lse = grads->d_lse;
  params->sink = args->sink;
  params->faults = plan->faults;
  params->shaped = tier == IG_TIER_shaped && ig_present(&args->alibi);
  params->lse_factor = tier == IG_TIER_full ? 1 : (float)M_LOG2E;
  params->vectors = args->o.dtype != IG_F32 && ig_rows_in_vectors(&args->o);
  params->stats.pairs = ig_plan_take(plan, pairs, heads * sizeof(ig_row_stats));
  params->stats.large = ig_plan_take(plan, pairs, heads * 4 * sizeof(float));
  params->stats.per_head = pairs;
  if (ig_present(&grads->d_sink)) {
    params->sink_parts = ig_plan_take(plan, blocks, heads * sizeof *params->sink_parts);
  }
  if (plan->layout.overflowed) return IG_OK; /* the call is refused for that */
  IG_TRY(launch_ograd_dot_o(plan, params));
  if (!ig_present(&grads->d_sink) || heads == 0) return IG_OK;
  const ig_sum_sink_params sum = {grads->d_sink, params->sink_parts, blocks, plan->geometry,
                                  grads->accumulate};
  return ig_plan_launch(plan, &ig_sum_sink_gradient, ig_clamp(heads, 1, plan->device.sms), &sum);
}

static ig_status enqueue(ig_attention_plan *plan) {
  ig_attention *args = &plan->problem.args;
  ig_attention_grads *grads = &plan->problem.grads;
  IG_TRY(ig_stage_input(plan, &args->q, "q"));
  IG_TRY(ig_stage_input(plan, &args->k, "k"));
  IG_TRY(ig_stage_input(plan, &args->v, "v"));
  IG_TRY(ig_stage_input(plan, &grads->d_o, "d_o"));
  ig_stats_table stats = {0};
  static ig_status (*const families[])(ig_attention_plan *, ig_stats_table *) = {
      [IG_FAMILY_sm90] = ig_backward_sm90,
      [IG_FAMILY_sm90_wide] = ig_backward_wide,
      [IG_FAMILY_portable] = ig_backward_portable};
  IG_TRY(families[plan->variant->family](plan, &stats));
  if (ig_present(&grads->d_bias)) IG_TRY(ig_bias_gradient(plan, &stats));
  if (grads->accumulate) return IG_OK;
  return ig_clear_outside(plan,
                          (ig_cleared[IG_MOST_CLEARED]){
                              {grads->dq, IG_QUERIES}, {grads->dk, IG_KEYS}, {grads->dv, IG_KEYS}});
}

ig_status ig_device_backward(const ig_context *context, const ig_attention_problem *problem,
                             size_t *query) {
  return ig_run_attention(context, problem, query, enqueue);
}
