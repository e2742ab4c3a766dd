#include "bwd/ograd_dot_o/plan.h"

#include <math.h>
#include <stdlib.h>  // TUNE

#include "core/base/report.h"
#include "core/base/tensor.h"
#include "core/plan/dispatch.h"
#include "core/plan/operands.h"
#include "core/plan/sequences.h"
#include "core/plan/staging.h"
#include "core/plan/tile_table.h"

IG_KERNEL_BY_DTYPE(kernels, ig_ograd_dot_o);
extern const ig_kernel ig_sum_sink_gradient;

/* One block in WRITING_SHARE writes deferred statistics, which takes most of the memory's
 * bandwidth. The others' first items wait for at most one chunk in WAITING_SHARE. */
enum { WRITING_SHARE = 4, WAITING_SHARE = 3, LEAST_CHUNKS_PER_SM = 16 };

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

static float lse_factor(ig_tier tier) { return tier == IG_TIER_full ? 1 : (float)M_LOG2E; }

static bool takes_vectors(const ig_tensor *o) {
  return o->dtype != IG_F32 && ig_rows_in_vectors(o);
}

int64_t ig_deferred_counters(const ig_attention_plan *plan) {
  const ig_attention_problem *problem = &plan->problem;
  if (ig_has_lengths(problem) || ig_has_tile_table(problem) || !takes_vectors(&problem->args.o) ||
      ig_present(&problem->grads.d_lse) || ig_present(&problem->grads.d_sink)) {
    return 0;
  }
  return IG_STATS_DONE + (int64_t)plan->geometry.sequences * plan->geometry.heads_k;
}

ig_deferred_stats ig_defer_stats(const ig_attention_plan *plan, ig_tier tier, int slabs,
                                 int64_t first_groups, uint32_t *counters) {
  const ig_attention *args = &plan->problem.args;
  const ig_geometry *geometry = &plan->geometry;
  const int64_t head_chunks = ig_tiles_for(geometry->max_q, IG_STATS_CHUNK_ROWS / slabs);
  const double chunks = (double)geometry->sequences * geometry->heads_q * (double)head_chunks;
  const int64_t counter_count = ig_deferred_counters(plan);
  const char *tune = getenv("DEFER");                                                  // TUNE
  if (counter_count == 0 || (tune && atoi(tune) == 0)) return (ig_deferred_stats){0};  // TUNE
  if (!tune)                                                                           // TUNE
    if (plan->sms_are_limited || counter_count <= WAITING_SHARE * first_groups ||
        chunks < LEAST_CHUNKS_PER_SM * plan->device.sms || chunks > INT32_MAX) {
      return (ig_deferred_stats){0};
    }
  return (ig_deferred_stats){.blocks = tune ? atoi(tune) :  // TUNE
                                           (int32_t)ig_tiles_for(plan->device.sms, WRITING_SHARE),
                             .head_chunks = (uint32_t)head_chunks,
                             .chunks = (uint32_t)chunks,
                             .counters = counters,
                             .o = args->o,
                             .d_o = plan->problem.grads.d_o,
                             .lse = args->lse,
                             .lse_factor = lse_factor(tier)};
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
  params->lse_factor = lse_factor(tier);
  params->vectors = takes_vectors(&args->o);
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
