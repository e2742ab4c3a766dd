/* Describes a call's block mask and key ranges to its kernels, and plans their pre-passes. */
#ifndef IG_CORE_PLAN_MASKS_H
#define IG_CORE_PLAN_MASKS_H

#include "core/plan/plan.h"

/* Sets the masks of the plan's terms, and enqueues the packing of small blocks. It comes after
 * ig_choose_variant, and before the problem's keys give way to any copy. */
ig_status ig_plan_masks(ig_attention_plan *plan);

/* Enqueues the cells of the key ranges, unless it has done so. It comes after ig_plan_sequences. */
ig_status ig_plan_range_cells(ig_attention_plan *plan);

/* The plan's geometry, with the greatest lengths that the masks' tables cover. */
ig_geometry ig_mask_geometry(const ig_attention_plan *plan);

/* The rows of a cell at which a table's memory is linear in the longer side. */
int32_t ig_linear_cell(const ig_geometry *geometry);

/* A table that has `rows` rows for each `span` rows of a side. */
typedef struct {
  ig_side side;
  int64_t span, rows;
  int64_t row_size, element_bytes;
  bool of_blocks, of_ranges; /* the masks that it follows */
} ig_table_shape;

/* Takes the table from the workspace. */
void *ig_plan_planes(ig_attention_plan *plan, const ig_table_shape *shape, ig_planes *planes);

#endif
