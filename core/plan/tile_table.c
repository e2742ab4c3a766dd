#include "core/plan/tile_table.h"

#include "core/base/divisor.h"
#include "core/base/report.h"
#include "core/plan/masks.h"

extern const ig_kernel ig_make_tile_table;

enum { LEAST_SHARING_TILES = 4 }; /* in a block */

/* The rows of the block mask's cells, or without those of its blocks. */
static int32_t block_cell(const ig_attention_plan *plan, ig_side side) {
  const ig_cells *cells = &plan->cells.blocks;
  return cells->bytes != NULL ? cells->size[side] : plan->terms.masks.blocks.size[side];
}

/* A mask over one side alone, such as a padding mask, is linear in memory. So is its table, if its
 * cells are large and end where those of any ranges do. */
static int32_t grain_of(const ig_attention_plan *plan, ig_side side) {
  const ig_masks *masks = &plan->terms.masks;
  const bool is_linear = masks->blocks.size[IG_QUERIES] >= plan->geometry.max_q ||
                         masks->blocks.size[IG_KEYS] >= plan->geometry.max_k;
  const int32_t grain = ig_linear_cell(&plan->geometry);
  const int32_t cell = block_cell(plan, side);
  const bool fits = masks->ranges.count != 0 ? cell % grain == 0 : cell >= grain;
  return is_linear && grain > IG_CELL && !fits ? grain : 1;
}

/* The largest blocks of a side within which neither mask's cells end. */
static int32_t common_block(const ig_attention_plan *plan, ig_side side, int32_t grain) {
  return (int32_t)ig_common_divisor(grain > 1 ? grain : block_cell(plan, side),
                                    plan->cells.ranges.size[side]);
}

ig_status ig_plan_tile_table(ig_attention_plan *plan, ig_side own_side, int own_rows,
                             int passing_rows, ig_tile_table *table) {
  *table = (ig_tile_table){0};
  if (!ig_has_tile_table(&plan->problem) || plan->problem.heads_q == 0) return IG_OK;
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
  const int32_t grains[IG_SIDES] = {grain_of(plan, IG_QUERIES), grain_of(plan, IG_KEYS)};
  const int32_t block = common_block(plan, own_side, grains[own_side]);
  if (block >= LEAST_SHARING_TILES * own_rows) {
    shape.span = table->shared_block = block;
    shape.rows = 2;
  }
  table->own_rows = own_rows;
  table->passing_rows = passing_rows;
  table->words = ig_plan_planes(plan, &shape, &table->planes);
  const ig_tile_table_params params = {*table,      masks->blocks,
                                       plan->cells, geometry,
                                       own_side,    {grains[IG_QUERIES], grains[IG_KEYS]}};
  return ig_plan_launch_few_rows(plan, &ig_make_tile_table, table->planes.rows, &params);
}
