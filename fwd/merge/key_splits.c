#include "fwd/merge/key_splits.h"

#include "core/base/report.h"
#include "core/base/tensor.h"
#include "core/plan/sequences.h"
#include "core/plan/staging.h"

extern const ig_kernel ig_merge_splits_kernel;

enum {
  MOST_CHOSEN_SPLITS = 64,
  MOST_SPLITS = 256,
  TILE_KEYS = 64, /* every forward's step divides this */
  /* A split reads this many keys for each row of O that it writes, within these bounds. */
  KEYS_FOR_A_ROW = 32,
  LEAST_SPLIT_KEYS = 1024,
  MOST_SPLIT_KEYS = 2048
};

ig_key_splits ig_key_splits_of(const ig_attention_plan *plan) {
  const ig_attention_problem *problem = &plan->problem;
  const ig_geometry *geometry = &plan->geometry;
  if (problem->heads_q == 0) return (ig_key_splits){1};
  /* A split is a head of the results. */
  const int64_t most = ig_clamp(INT32_MAX / problem->heads_q, 1, MOST_SPLITS);
  if (problem->args.kv_splits > 0) {
    const int64_t tiles = ig_clamp(ig_tiles_for(problem->max_k, TILE_KEYS), 1, most);
    return (ig_key_splits){(int32_t)ig_clamp(problem->args.kv_splits, 1, tiles)};
  }
  if (!ig_has_short_queries(problem)) return (ig_key_splits){1};
  const int64_t rows = problem->max_q * (problem->heads_q / problem->heads_k);
  const int64_t keys = ig_clamp(rows * KEYS_FOR_A_ROW, LEAST_SPLIT_KEYS, MOST_SPLIT_KEYS);
  const int64_t band = (int64_t)geometry->high - geometry->low + geometry->sink_keys;
  const int64_t splits = ig_tiles_for(ig_clamp(band, 1, problem->max_k), keys);
  return (ig_key_splits){(int32_t)ig_clamp(splits, 1, ig_clamp(most, 1, MOST_CHOSEN_SPLITS)),
                         LEAST_SPLIT_KEYS};
}

static ig_tensor take_statistic(ig_attention_plan *plan, const int64_t *o_shape) {
  const int64_t heads = o_shape[IG_AXIS_HEAD];
  const int64_t rows = o_shape[IG_AXIS_ROW];
  void *data = ig_plan_take(plan, o_shape[IG_AXIS_BATCH], heads * rows * sizeof(float));
  return (ig_tensor){
      data, IG_F32, 3, {o_shape[IG_AXIS_BATCH], heads, rows}, {heads * rows, rows, 1}};
}

ig_merge_splits_params ig_plan_merge(ig_attention_plan *plan, const ig_forward_statistics *whole) {
  const ig_attention *args = &plan->problem.args;
  ig_tensor part_o = {.dtype = IG_F32, .ndim = 4, .strides = {1, 1, 1, 1}};
  for (int axis = 0; axis < 4; axis++) part_o.shape[axis] = args->o.shape[axis];
  part_o.shape[IG_AXIS_HEAD] *= plan->splits.count;
  ig_merge_splits_params params = {.o = args->o, .whole = *whole, .splits = plan->splits.count};
  params.part_o = ig_staged_like(plan, &part_o);
  params.parts.shift = take_statistic(plan, part_o.shape);
  params.parts.sum = take_statistic(plan, part_o.shape);
  if (ig_present(&whole->max_logit)) params.parts.max_logit = take_statistic(plan, part_o.shape);
  return params;
}

ig_status ig_merge_splits(ig_attention_plan *plan, ig_merge_splits_params *params) {
  if (plan->layout.overflowed) return IG_OK; /* the call is refused for that */
  params->geometry = plan->geometry;
  params->blocks = ig_row_blocks(&plan->geometry, IG_QUERIES);
  if (!plan->dry) ig_note_kernels("merge %d splits", params->splits);
  return ig_plan_launch_rows(plan, &ig_merge_splits_kernel, params->blocks * plan->geometry.heads_q,
                             params);
}
