#include "core/plan/tile_table.h"

#include "core/base/divisor.h"
#include "core/base/report.h"
#include "core/plan/masks.h"

extern const ig_kernel ig_make_tile_table;

enum { LEAST_SHARING_TILES = 4 }; /* in a block */

/* The largest blocks of a side within which neither mask's cells end. */
static int32_t common_block(const ig_attention_plan *plan, ig_side side) {
  const ig_mask_cells *cells = &plan->cells;
  const int32_t of_blocks =
      cells->blocks.bytes != NULL ? cells->blocks.size[side] : plan->terms.masks.blocks.size[side];
  return (int32_t)ig_common_divisor(of_blocks, cells->ranges.size[side]);
}

ig_status ig_plan_tile_table(ig_attention_plan *plan, ig_side own_side, int own_rows,
                             int passing_rows, ig_tile_table *table) {
  *table = (ig_tile_table){0};
  if (!ig_has_tile_table(&plan->problem)) return IG_OK;
  IG_TRY(ig_plan_range_cells(plan));
  const ig_masks *masks = &plan->terms.masks;
  const ig_geometry geometry = ig_mask_geometry(plan);
  const int64_t passing = own_side == IG_KEYS ? geometry.max_q : geometry.max_k;
  ig_table_shape shape = {.side = own_side,
                          .span = own_rows,
                          .rows = 1,
                          .row_size = ig_tiles_for(passing, passing_rows) / IG_WORD_TILES + 1,
                          .element_bytes = sizeof *table->words,
                          .of_blocks = true,
                          .of_ranges = masks->ranges.count != 0};
  if (common_block(plan, own_side) >= LEAST_SHARING_TILES * own_rows) {
    shape.span = table->shared_block = common_block(plan, own_side);
    shape.rows = 2;
  }
  table->own_rows = own_rows;
  table->passing_rows = passing_rows;
  table->words = ig_plan_planes(plan, &shape, &table->planes);
  const ig_tile_table_params params = {*table, masks->blocks, plan->cells, geometry, own_side};
  return ig_plan_launch_few_rows(plan, &ig_make_tile_table, table->planes.rows, &params);
}
