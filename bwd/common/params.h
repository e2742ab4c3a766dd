/* What the host passes to the backward kernels. */
#ifndef IG_BWD_COMMON_PARAMS_H
#define IG_BWD_COMMON_PARAMS_H

#include "core/attention/schedule.h"
#include "core/attention/score_terms.h"
#include "core/device/launch.h"
#include "core/portable/params.h"
#include "core/sm90_wide/params.h"

enum { IG_PIECE_ROWS = 64 }; /* a piece of a gradient is that many rows of one slab of one head */

/* What the backward needs to know of two neighbouring queries: the least that a bulk copy moves. */
typedef struct {
  alignas(
      16) float lse[2]; /* in the tier's units; +inf adds to no gradient; -0 marks a large one */
  float delta[2];       /* D */
} ig_row_stats;

typedef struct {
  ig_row_stats *pairs; /* [heads_q][per_head] */
  float *large;        /* [heads_q][per_head][2][2]: a marked row's LSE, and its low part */
  int64_t per_head;
  /* One for each block of OGradDotO, which sets it if it has marked a row. */
  uint32_t *large_flags;
  int32_t flag_count;
} ig_stats_table;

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

enum { IG_DQ, IG_DK, IG_DV, IG_GRADIENTS };

/* An item of OGradDotO is this many rows of one head, or a part of them in each of several. */
enum { IG_STATS_ITEM_ROWS = 64, IG_STATS_BLOCKS_PER_SM = 4, IG_MOST_STATS_BLOCKS = 1024 };

typedef struct {
  ig_portable_inputs inputs; /* of the tables, only that of the queries */
  /* From a family that adds splits of dQ. */
  ig_tensor dq; /* if present, rows that no split will reach are zeroed */
  int32_t tile_rows;
  uint32_t *counters; /* to be zeroed */
  int64_t counter_count;

  ig_tensor o, lse, lse_low, d_lse, sink;
  float *sink_parts; /* [heads_q][blocks], or NULL */
  int64_t blocks;    /* of 16 rows */
  int64_t items;
  int32_t item_heads, head_groups;
  ig_stats_table stats;
  uint32_t *faults;
  int32_t shaped; /* the family's kernel adds ALiBi ahead of the scale */
  float lse_factor;
  int32_t vectors; /* o and d_o have one 16-bit type and take 16-byte loads */
} ig_ograd_dot_o_params;

typedef struct {
  ig_tensor d_sink;
  const float *parts; /* only those of rows in use are set */
  int64_t per_head;
  ig_geometry geometry;
  int32_t accumulate;
} ig_sum_sink_params;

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
} ig_dq_dk_dv_params;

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

typedef struct {
  ig_portable_inputs inputs;
  ig_portable_work work[IG_SIDES]; /* by the side that the items own */
  ig_portable_output outputs[IG_GRADIENTS];
  ig_stats_table stats;
} ig_portable_backward_params;

typedef struct {
  ig_wide_params wide;
  ig_stats_table stats;
} ig_wide_backward_params;

enum { IG_BIAS_TILE = 64 };

typedef struct {
  ig_portable_inputs inputs;
  ig_portable_output d_bias; /* as [batch, query, head, key] */
  ig_stats_table stats;
  int64_t items;
} ig_bias_gradient_params;

#endif
