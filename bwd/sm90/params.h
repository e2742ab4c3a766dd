/* What the host passes to the sm90 backward and to ConvertDQ. */
#ifndef IG_BWD_SM90_PARAMS_H
#define IG_BWD_SM90_PARAMS_H

#include "bwd/common/params.h"
#include "core/attention/schedule.h"
#include "core/device/launch.h"

enum { IG_PIECE_ROWS = 64 }; /* a piece of a gradient is that many rows of one slab of one head */

/* Where the splits of one gradient are summed, in f32. */
typedef struct {
  float *values; /* [heads][slabs][rows][width] */
  int64_t rows;
  /* After the tickets, [heads][slabs][pieces] counters of the splits added so far. */
  uint32_t first_counter, pieces;
  int32_t slabs;
  int32_t width; /* IG_SLAB, or a smaller power of two that holds a narrow head */
  int32_t fused; /* the last split scales, rounds and stores the sum; otherwise ConvertDQ does */
  float scale;
} ig_gradient_sum;

typedef struct {
  ig_tile_map q, k, v, d_o;
  ig_tile_map outputs[IG_GRADIENTS]; /* those that are fused */
  ig_gradient_sum sums[IG_GRADIENTS];
  ig_stats_table stats;
  uint32_t *tickets;
  ig_geometry geometry;
  ig_score_terms terms;
  ig_schedule schedule;           /* a lane is `item_heads` query heads; tiles are key tiles */
  ig_tile_table tables[IG_SIDES]; /* by the side whose tiles are their rows */
  int32_t item_heads;             /* divides the GQA ratio */
  int32_t group_parts;            /* the GQA ratio over item_heads */
} ig_sm90_backward_params;

typedef struct {
  ig_tensor output;
  ig_gradient_sum sum;
  ig_geometry geometry;
  int64_t blocks;
  ig_tile_table table; /* of the queries */
  int32_t side;
  int32_t tile_rows;
  int32_t accumulate;
} ig_convert_dq_params;

#endif
