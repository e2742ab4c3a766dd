/* What the masks' pre-passes take. The first ones sum up a mask that is finer than a tile in cells,
 * and the last makes a tile table of those. */
#ifndef IG_CORE_PLAN_CELLS_H
#define IG_CORE_PLAN_CELLS_H

#include "core/attention/masks.h"
#include "core/attention/tile_table.h"

/* The bits of a cell's byte. Scores past the lengths set neither. */
enum { IG_CELL_SHOWS = 1, IG_CELL_HIDES = 2 };

/* A row of the planes has the cells of some rows of `side`. */
typedef struct {
  uint8_t *bytes; /* NULL: there are none */
  ig_planes planes;
  int32_t side;
  int32_t size[IG_SIDES];
} ig_cells;

typedef struct {
  ig_cells blocks, ranges;
} ig_mask_cells;

typedef struct {
  ig_blocks blocks;
  ig_cells cells; /* its bytes may be NULL, and so may the words of that side's bits */
  int32_t lengths[IG_SIDES];
  int32_t heads;      /* that have planes of their own */
  int32_t along_rows; /* the mask's bytes lie closer together from row to row */
  int64_t units;
} ig_pack_blocks_params;

typedef struct {
  ig_key_ranges ranges;
  ig_cells cells;
  ig_geometry geometry;
} ig_range_cells_params;

typedef struct {
  ig_tile_table table;
  ig_blocks blocks;
  ig_mask_cells cells;
  ig_geometry geometry;
  int32_t own_side;
  int32_t grain[IG_SIDES]; /* the block mask is judged in spans of so many rows */
} ig_tile_table_params;

#endif
