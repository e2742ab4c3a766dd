#include "core/plan/tile_table.h"

extern const ig_kernel ig_make_tile_table;

enum { LEAST_SHARING_TILES = 8 }; /* in a block */

ig_status ig_plan_tile_table(ig_attention_plan *plan, ig_side own_side, int own_rows,
                             int passing_rows, ig_tile_table *table) {
  const ig_tensor *mask = &plan->terms.blocks.mask;
  *table = (ig_tile_table){0};
  if (!ig_has_tile_table(&plan->problem)) return IG_OK;
  const ig_side passing_side = own_side == IG_KEYS ? IG_QUERIES : IG_KEYS;
  const int64_t given[IG_SIDES] = {plan->problem.max_q, plan->problem.max_k};
  const int64_t used[IG_SIDES] = {plan->geometry.max_q, plan->geometry.max_k};
  ig_tile_table_params params = {.blocks = plan->terms.blocks,
                                 .own_side = own_side,
                                 .own_length = (int32_t)given[own_side],
                                 .passing_length = (int32_t)given[passing_side],
                                 .plane_rows = (int32_t)ig_tiles_for(used[own_side], own_rows)};
  table->own_rows = own_rows;
  table->passing_rows = passing_rows;
  if (params.blocks.size[own_side] >= LEAST_SHARING_TILES * own_rows) {
    table->shared_block = params.blocks.size[own_side];
    params.plane_rows = 2 * (int32_t)ig_tiles_for(used[own_side], table->shared_block);
  }
  int64_t *shape = params.blocks.mask.shape;
  for (int axis = 0; axis < 2; axis++) {
    if (mask->strides[axis] == 0) shape[axis] = ig_clamp(shape[axis], 0, 1);
  }
  table->row_words = (int32_t)ig_tiles_for(used[passing_side], passing_rows) / IG_WORD_TILES + 1;
  const int64_t plane_words = (int64_t)params.plane_rows * table->row_words;
  table->words = ig_plan_take(plan, shape[0] * shape[1], plane_words * sizeof *table->words);
  if (plan->layout.overflowed) return IG_OK; /* the call is refused for that */
  table->head_stride = shape[1] > 1 ? plane_words : 0;
  table->sequence_stride = shape[0] > 1 ? shape[1] * plane_words : 0;
  params.table = *table;
  params.table_rows = shape[0] * shape[1] * params.plane_rows;
  return ig_plan_launch_rows(plan, &ig_make_tile_table, params.table_rows, &params);
}
