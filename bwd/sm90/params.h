/* What the host passes to the sm90 backward and to ConvertDQ. */
#ifndef IG_BWD_SM90_PARAMS_H
#define IG_BWD_SM90_PARAMS_H

#include "bwd/common/params.h"
#include "core/attention/schedule.h"
#include "core/device/launch.h"

/* A gradient tile is this many rows of one slab of one head. A split is one item's part of it. */
enum { IG_GRADIENT_TILE_ROWS = 64 };

/* An item takes more heads of a GQA group only while it stays within this many steps. */
enum { IG_ITEM_STEPS = 128 };

/* Where the splits of one gradient are summed, in f32. */
typedef struct {
  float *values; /* [heads][slabs][rows][width] */
  int64_t rows;
  /* In the counters, [heads][slabs][tiles] semaphores. Each counts the splits added to its tile. */
  uint32_t first_semaphore, tiles;
  int32_t slabs;
  int32_t width; /* IG_SLAB, or a smaller power of two that holds a narrow head */
  int32_t fused; /* the last split scales, rounds and stores the sum; otherwise ConvertDQ does */
  float scale;
} ig_gradient_accumulator;

typedef struct {
  ig_tile_map q, k, v, d_o;
  ig_tile_map outputs[IG_GRADIENTS]; /* those that are fused */
  ig_gradient_accumulator accumulators[IG_GRADIENTS];
  ig_stats_table stats;
  /* Word 0 counts the tickets, and the others are the accumulators' semaphores. */
  uint32_t *counters;
  ig_geometry geometry;
  ig_score_terms terms;
  /* A head set is one of the `most_parts` parts of a GQA group, and its tiles are key tiles. A
   * sequence with fewer parts leaves the last head sets of each group empty. */
  ig_schedule schedule;
  ig_tile_table tables[IG_SIDES]; /* by the side whose tiles are their rows */
  int32_t group_heads;            /* the GQA ratio */
  int32_t most_parts;             /* of a group, which the longest sequence has */
  /* The heads in an item, by its sequence's query tiles; the last serves longer sequences too. Each
   * divides the GQA ratio, and none exceeds the one before. */
  uint8_t item_heads[IG_ITEM_STEPS + 1];
} ig_sm90_backward_params;

typedef struct {
  ig_tensor output;
  ig_gradient_accumulator accumulator;
  ig_geometry geometry;
  int64_t blocks;
  ig_tile_table table; /* of the queries */
  int32_t side;
  int32_t tile_rows;
  int32_t accumulate;
} ig_convert_dq_params;

#endif
