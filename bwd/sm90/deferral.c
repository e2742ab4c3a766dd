#include "bwd/sm90/deferral.h"

#include "bwd/ograd_dot_o/plan.h"
#include "core/base/tensor.h"
#include "core/plan/sequences.h"

enum {
  LEAST_CHUNKS_PER_SM = 16,
  FIRST_SHARE = 2 /* the first items may wait for one chunk in so many */
};

int64_t ig_deferred_counters(const ig_attention_plan *plan) {
  const ig_attention_problem *problem = &plan->problem;
  if (ig_has_lengths(problem) || ig_has_tile_table(problem) ||
      !ig_dots_in_vectors(&problem->args.o) || ig_present(&problem->grads.d_lse) ||
      ig_present(&problem->grads.d_sink)) {
    return 0;
  }
  return IG_STATS_DONE + (int64_t)plan->geometry.sequences * plan->geometry.heads_k;
}

/* About as many sequences and KV heads as the blocks' first items have. */
static int64_t first_groups(const ig_work_order *order, int sms) {
  const int64_t least = ig_tiles_for(sms, ig_clamp(order->phase_tiles, 1, INT32_MAX));
  const bool is_one_section = order->last_section == order->head_sets;
  return ig_clamp(is_one_section ? order->head_sets : order->section, least, INT64_MAX);
}

/* Just enough to stay ahead, so that dO is still in L2 when the items come. A query tile's
 * statistics take a block about a quarter of a step, and each key tile that sees it a step. */
static int32_t writing_blocks(const ig_attention_plan *plan) {
  const ig_geometry *geometry = &plan->geometry;
  const int64_t band = (int64_t)geometry->high - geometry->low;
  const int64_t keys = ig_clamp(band, 0, plan->banded ? geometry->max_k / 2 : geometry->max_k);
  const int64_t steps = ig_tiles_for(keys, IG_KEY_TILE) + 1;
  return (int32_t)ig_tiles_for(plan->device.sms, ig_clamp(1 + 3 * steps, 1, 16));
}

ig_deferred_stats ig_defer_stats(const ig_attention_plan *plan, ig_tier tier,
                                 const ig_sm90_backward_params *main) {
  const ig_geometry *geometry = &plan->geometry;
  const int sms = plan->device.sms;
  const int64_t head_chunks =
      ig_tiles_for(geometry->max_q, IG_STATS_CHUNK_ROWS * IG_SLAB / plan->variant->dim);
  const int64_t groups = (int64_t)geometry->sequences * geometry->heads_k;
  const int64_t first = first_groups(&main->schedule.order, sms);
  const double chunks = (double)geometry->sequences * geometry->heads_q * (double)head_chunks;
  if (ig_deferred_counters(plan) == 0 || plan->sms_are_limited || groups < FIRST_SHARE * first ||
      chunks < LEAST_CHUNKS_PER_SM * sms || chunks > INT32_MAX) {
    return (ig_deferred_stats){0};
  }
  return (ig_deferred_stats){.blocks = writing_blocks(plan),
                             .head_chunks = (uint32_t)head_chunks,
                             .chunks = (uint32_t)chunks,
                             .counters = main->counters + 1,
                             .o = plan->problem.args.o,
                             .d_o = plan->problem.grads.d_o,
                             .lse = plan->problem.args.lse,
                             .lse_factor = ig_lse_factor(tier)};
}
