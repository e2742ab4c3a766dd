#include "bwd/ograd_dot_o/plan.h"

#include "core/base/report.h"
#include "core/base/tensor.h"
#include "core/plan/dispatch.h"
#include "core/plan/operands.h"
#include "core/plan/sequences.h"

IG_KERNEL_BY_DTYPE(kernels, ig_ograd_dot_o);
extern const ig_kernel ig_sum_sink_gradient;

/* Short sequences would leave most of a block's warps idle, so an item then has several heads. */
static void share_out_rows(const ig_geometry *geometry, ig_ograd_dot_o_params *params) {
  params->item_heads = IG_STATS_ITEM_ROWS /
                       (int32_t)ig_clamp(ig_tiles_for(geometry->max_q, IG_WARP_ROWS) * IG_WARP_ROWS,
                                         IG_WARP_ROWS, IG_STATS_ITEM_ROWS);
  params->head_sets = (int32_t)ig_tiles_for(geometry->heads_q, params->item_heads);
  params->items = ig_row_blocks_of(geometry, IG_QUERIES, IG_STATS_ITEM_ROWS) * params->head_sets;
}

static ig_status launch_ograd_dot_o(ig_attention_plan *plan, ig_ograd_dot_o_params *params) {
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
  const int64_t pairs = ig_row_blocks_of(&plan->geometry, IG_QUERIES, 2);
  params->inputs = ig_inputs_of(plan);
  params->inputs.tables[IG_QUERIES] = *table;
  params->blocks = blocks;
  params->o = args->o;
  params->lse = args->lse;
  params->lse_low = args->lse_low;
  params->d_lse = grads->d_lse;
  params->sink = args->sink;
  params->faults = plan->faults;
  params->lse_factor = ig_lse_factor(tier);
  params->vectors = ig_dots_in_vectors(&args->o);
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
