#include "core/plan/masks.h"

#include <stdlib.h>

#include "core/base/report.h"
#include "core/plan/sequences.h"

extern const ig_kernel ig_pack_blocks, ig_make_range_cells;

enum {
  /* Narrower blocks are packed into bits, which then take at most four times the mask's bytes. */
  LEAST_UNPACKED = 32,
  MOST_CELLS = 4096 /* along the shorter side, of a mask whose memory is linear */
};

static ig_side other_side(ig_side side) { return side == IG_KEYS ? IG_QUERIES : IG_KEYS; }

/* The tensors may have fewer rows than max_seqlen. Their last tile then still sees its blocks, so
 * that which tiles a sequence takes does not follow its batch. */
static int32_t longest(const ig_attention_plan *plan, ig_side side) {
  const int64_t given = side == IG_KEYS ? plan->problem.max_k : plan->problem.max_q;
  const int64_t used = side == IG_KEYS ? plan->geometry.max_k : plan->geometry.max_q;
  return (int32_t)ig_clamp(given, 0, used + IG_KEY_TILE);
}

ig_geometry ig_mask_geometry(const ig_attention_plan *plan) {
  ig_geometry geometry = plan->geometry;
  geometry.max_q = longest(plan, IG_QUERIES);
  geometry.max_k = longest(plan, IG_KEYS);
  return geometry;
}

int32_t ig_linear_cell(const ig_geometry *geometry) {
  int32_t size = IG_CELL;
  while (size < ig_tiles_for(ig_clamp(geometry->max_q, 0, geometry->max_k), MOST_CELLS)) size *= 2;
  return size;
}

void *ig_plan_planes(ig_attention_plan *plan, const ig_table_shape *shape, ig_planes *planes) {
  const ig_geometry *geometry = &plan->geometry;
  const ig_blocks *blocks = &plan->terms.masks.blocks;
  const ig_key_ranges *ranges = &plan->terms.masks.ranges;
  const bool by_head = (shape->of_blocks && blocks->head_planes != 0) ||
                       (shape->of_ranges && ranges->head_stride != 0);
  const bool by_sequence =
      (shape->of_blocks && blocks->sequence_planes != 0) ||
      (shape->of_ranges && (ranges->sequence_stride != 0 || ig_has_lengths(&plan->problem)));
  const bool is_packed =
      shape->of_ranges && geometry->packed && !(shape->side == IG_KEYS && plan->problem.paged);
  int64_t slots = ig_clamp(geometry->sequences, 0, by_sequence ? INT32_MAX : 1);
  int64_t slot_rows = shape->rows * ig_tiles_for(longest(plan, shape->side), shape->span);
  int shift = IG_NOT_PACKED;
  if (is_packed && slots > 0) {
    for (shift = 0; (int64_t)2 << shift <= shape->span;) shift++;
    slots += geometry->rows[shape->side] >> shift;
    slot_rows = shape->rows;
  }
  const int64_t heads = ig_clamp(geometry->heads_q, 0, by_head ? INT32_MAX : 1);
  uint64_t rows = 0;
  if (__builtin_mul_overflow(heads, slots * slot_rows, &rows)) rows = UINT64_MAX;
  void *data = ig_plan_take(plan, rows, shape->row_size * shape->element_bytes);
  *planes = (ig_planes){0};
  if (plan->layout.overflowed || rows == 0 || shape->row_size == 0) return data;
  *planes = (ig_planes){.slot_stride = by_sequence ? slot_rows * shape->row_size : 0,
                        .head_stride = by_head ? slots * slot_rows * shape->row_size : 0,
                        .row_size = (int32_t)shape->row_size,
                        .start_shift = shift,
                        .slot_rows = (int32_t)slot_rows,
                        .head_rows = slots * slot_rows,
                        .rows = (int64_t)rows};
  return data;
}

/* Its size is set. */
static void take_cells(ig_attention_plan *plan, bool of_ranges, ig_cells *cells) {
  const ig_side across = other_side(cells->side);
  const ig_table_shape shape = {
      .side = cells->side,
      .span = cells->size[cells->side],
      .rows = 1,
      .row_size = ig_tiles_for(longest(plan, across), cells->size[across]),
      .element_bytes = 1,
      .of_blocks = !of_ranges,
      .of_ranges = of_ranges};
  cells->bytes = ig_plan_planes(plan, &shape, &cells->planes);
}

/* ---- The block mask ---- */

static ig_blocks blocks_of(const ig_attention_problem *problem) {
  const ig_attention *args = &problem->args;
  const int64_t *strides = args->block_mask.strides;
  ig_blocks blocks = {.mask = args->block_mask};
  if (!ig_present(&blocks.mask)) return blocks;
  const int64_t sizes[IG_SIDES] = {args->block_q, args->block_k};
  for (int side = 0; side < IG_SIDES; side++) {
    blocks.size[side] =
        strides[2 + side] == 0 ? IG_MAX_SEQLEN : (int32_t)ig_clamp(sizes[side], 1, IG_MAX_SEQLEN);
  }
  blocks.head_planes = strides[1] != 0;
  if (strides[0] != 0) blocks.sequence_planes = strides[1] != 0 ? (int32_t)problem->heads_q : 1;
  return blocks;
}

/* Packs the mask for fragments whose rows are of `side`. The first such pass also makes the cells.
 */
static ig_status pack_blocks(ig_attention_plan *plan, ig_side side, bool needs_bits) {
  ig_blocks *blocks = &plan->terms.masks.blocks;
  const ig_geometry *geometry = &plan->geometry;
  const bool needs_cells = plan->cells.blocks.bytes == NULL;
  const ig_side across = other_side(side);
  if (blocks->size[across] >= LEAST_UNPACKED || !(needs_bits || needs_cells)) return IG_OK;
  ig_pack_blocks_params params = {.cells = {.side = side},
                                  .lengths = {longest(plan, IG_QUERIES), longest(plan, IG_KEYS)},
                                  .heads = blocks->head_planes != 0 ? geometry->heads_q : 1};
  params.cells.size[side] = (int32_t)ig_clamp(blocks->size[side], IG_CELL, IG_MAX_SEQLEN);
  params.cells.size[across] = IG_CELL;
  if (needs_cells) {
    take_cells(plan, false, &params.cells);
    plan->cells.blocks = params.cells;
  }
  const int64_t planes =
      (int64_t)params.heads * (blocks->sequence_planes != 0 ? geometry->sequences : 1);
  const int64_t groups = ig_tiles_for(params.lengths[across], IG_BITS_COLUMNS);
  if (needs_bits) {
    ig_block_bits *bits = &blocks->bits[side];
    bits->blocks = (int32_t)ig_tiles_for(params.lengths[side], blocks->size[side]);
    bits->plane_words = groups * bits->blocks * IG_BITS_WORDS;
    bits->words = ig_plan_take(plan, planes, bits->plane_words * sizeof *bits->words);
  }
  if (plan->layout.overflowed) return IG_OK; /* the call is refused for that */
  const int64_t *strides = &blocks->mask.strides[2];
  params.blocks = *blocks;
  params.along_rows = blocks->size[side] <= 4 && llabs(strides[side]) < llabs(strides[across]);
  params.units = planes * groups * ig_tiles_for(params.lengths[side], params.cells.size[side]);
  return ig_plan_launch_rows(plan, &ig_pack_blocks, params.units, &params);
}

/* ---- The key ranges ---- */

static ig_key_ranges ranges_of(const ig_attention_problem *problem) {
  const ig_tensor *ranges = &problem->args.key_ranges;
  return (ig_key_ranges){.bounds = ranges->data,
                         .sequence_stride = ranges->strides[0],
                         .head_stride = ranges->strides[1],
                         .key_stride = ranges->strides[2],
                         .bound_stride = ranges->strides[3],
                         .start_stride = problem->paged ? 0 : ranges->strides[2],
                         .count = (int32_t)ranges->shape[3] / 2};
}

ig_status ig_plan_range_cells(ig_attention_plan *plan) {
  const ig_geometry *geometry = &plan->geometry;
  ig_cells *cells = &plan->cells.ranges;
  if (plan->terms.masks.ranges.count == 0 || cells->bytes != NULL) return IG_OK;
  const int32_t size = ig_linear_cell(geometry);
  *cells = (ig_cells){.side = IG_KEYS, .size = {size, size}};
  take_cells(plan, true, cells);
  const ig_range_cells_params params = {plan->terms.masks.ranges, *cells, *geometry};
  return ig_plan_launch_few_rows(plan, &ig_make_range_cells, cells->planes.rows, &params);
}

ig_status ig_plan_masks(ig_attention_plan *plan) {
  const ig_attention_problem *problem = &plan->problem;
  plan->terms.masks = (ig_masks){blocks_of(problem), ranges_of(problem)};
  if (!ig_present(&problem->args.block_mask) || problem->sequences == 0 || problem->heads_q == 0) {
    return IG_OK;
  }
  IG_TRY(pack_blocks(plan, IG_QUERIES, true));
  return pack_blocks(plan, IG_KEYS, plan->pass == IG_PASS_backward);
}
