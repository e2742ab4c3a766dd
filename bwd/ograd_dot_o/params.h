/* What the host passes to OGradDotO, and to the kernel that sums the sink's gradient. */
#ifndef IG_BWD_OGRAD_DOT_O_PARAMS_H
#define IG_BWD_OGRAD_DOT_O_PARAMS_H

#include "bwd/common/params.h"

/* An item of OGradDotO is this many rows of one head, or a part of them in each of several. */
enum { IG_STATS_ITEM_ROWS = 64, IG_STATS_BLOCKS_PER_SM = 4 };

typedef struct {
  ig_attention_inputs inputs; /* of the tables, only that of the queries */
  /* From a family that adds splits of dQ. */
  ig_tensor dq; /* if present, rows that no split will reach get `dq_zero` */
  float dq_zero;
  int32_t tile_rows;
  uint32_t *counters; /* to be zeroed */
  int64_t counter_count;

  ig_tensor o, lse, lse_low, d_lse, sink;
  float *sink_parts; /* [heads_q][blocks], or NULL */
  int64_t blocks;    /* of 16 rows */
  int64_t items;
  int32_t item_heads, head_sets;
  ig_stats_table stats;
  uint32_t *faults;
  float lse_factor;
  int32_t vectors; /* o and d_o have one 16-bit type and take 16-byte loads */
  int32_t defers;  /* DqDkDv writes the statistics of ordinary rows; see ig_deferred_stats */
} ig_ograd_dot_o_params;

/* OGradDotO is bound by memory, and leaves the tensor cores idle. So in a large call a few
 * blocks of DqDkDv write the statistics, by ascending sequence and head, while the others start.
 * A chunk is this many rows of one head and one slab, or half as many of two. */
enum { IG_STATS_CHUNK_ROWS = 64 };
enum { IG_STATS_ARRIVALS, IG_STATS_TICKETS, IG_STATS_DONE }; /* the places of its counters */

typedef struct {
  int32_t blocks; /* that write. 0: nothing is deferred */
  uint32_t head_chunks, chunks;
  uint32_t *counters; /* from IG_STATS_DONE on, the chunks done of each sequence and KV head */
  ig_tensor o, d_o, lse;
  float lse_factor;
} ig_deferred_stats;

typedef struct {
  ig_tensor d_sink;
  const float *parts; /* only those of rows in use are set */
  int64_t per_head;
  ig_geometry geometry;
  int32_t accumulate;
} ig_sum_sink_params;

#endif
