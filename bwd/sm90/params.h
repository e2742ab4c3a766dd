/* What the host passes to the sm90 backward and to ConvertDQ. */
#ifndef IG_BWD_SM90_PARAMS_H
#define IG_BWD_SM90_PARAMS_H

#include "bwd/ograd_dot_o/params.h"
#include "core/attention/group_parts.h"
#include "core/attention/schedule.h"
#include "core/device/launch.h"

/* A gradient tile is this many rows of one slab of one head. A split is one item's part of it. */
enum { IG_GRADIENT_TILE_ROWS = 64 };

/* Where the splits of one gradient are summed, in f32. */
typedef struct {
  float *values; /* [heads][slabs][rows][the slab's width] */
  int64_t rows;
  /* In the counters, [heads][slabs][tiles] semaphores. Each counts the splits added to its tile. */
  uint32_t first_semaphore, tiles;
  int32_t slabs;
  int32_t columns; /* of all slabs. The last one's width is a power of two, up to IG_SLAB */
  int32_t fused;   /* the last split scales, rounds and stores the sum; otherwise ConvertDQ does */
  float scale;
} ig_gradient_accumulator;

typedef struct {
  ig_tile_map q, k, v, d_o;
  ig_tile_map outputs[IG_GRADIENTS]; /* those that are fused */
  ig_gradient_accumulator accumulators[IG_GRADIENTS];
  ig_stats_table stats;
  ig_deferred_stats deferred;
  /* Word 0 counts the tickets, and the last ones are the accumulators' semaphores. */
  uint32_t *counters;
  ig_geometry geometry;
  ig_score_terms terms;
  ig_schedule schedule; /* a head set is a part of a GQA group, and its tiles are key tiles */
  ig_tile_table tables[IG_SIDES]; /* by the side whose tiles are their rows */
  ig_group_parts parts;
  int32_t ascends;                         /* the call has no mask */
  int32_t streams_gradients, streams_keys; /* they leave L2 first */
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
