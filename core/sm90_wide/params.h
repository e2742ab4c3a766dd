/* What the host passes to every wide kernel. See docs/internals/kernels.md. */
#ifndef IG_CORE_SM90_WIDE_PARAMS_H
#define IG_CORE_SM90_WIDE_PARAMS_H

#include "core/attention/group_parts.h"
#include "core/attention/operands.h"
#include "core/attention/schedule.h"
#include "core/device/launch.h"

enum {
  IG_WIDE_ROWS = 64,      /* of a slab, of a step, and of a consumer */
  IG_WIDE_SLABS = 28,     /* in shared memory */
  IG_WIDE_OWN_SLABS = 16, /* of those, the most that hold an item's own rows */
  IG_WIDE_RUN = 4,        /* the most slabs that pass as one, and that a consumer sums */
  IG_WIDE_LONG_RUN = 5,   /* the second run of a K of nine slabs, in the forward */
  IG_WIDE_MOST_RUNS = 16, /* in the pipeline */
  IG_WIDE_MOST_JOBS = 3
};

/* What the consumers alternate at, so that one's arithmetic overlaps the other's products. */
typedef enum { IG_PING_PONG_none, IG_PING_PONG_products, IG_PING_PONG_arithmetic } ig_ping_pong;

/* A head set is one head or the packed heads, and a part of the columns, which changes faster.
 * Where items own keys, it is also a part of the GQA group, and otherwise a stretch of the
 * keys. Those change fastest. */
typedef struct {
  ig_schedule schedule;
  /* Tall: the two consumers own 64 rows each, and a part is a run of the output's columns.
   * Otherwise they share 64 rows and take a run each, and there is one part. */
  int32_t tall;
  int32_t parts;
  int32_t ping_pong; /* an ig_ping_pong */
  ig_tile_table table;
  ig_attention_output output;
} ig_wide_job;

typedef struct {
  ig_tile_map maps[IG_SIDES][IG_OPERANDS];
  ig_attention_inputs inputs;
  ig_wide_job jobs[IG_WIDE_MOST_JOBS];
  uint32_t *tickets; /* a counter for each job. NULL: blocks take items in turn */
  int32_t slabs[IG_OPERANDS];
  int32_t pair_slabs; /* in two neighbouring stages of the pipeline */
  int32_t pipeline_runs;
  int32_t first_own_slab;
  int32_t sums_both; /* one job makes dK and dV, since they fit the accumulator together */
  ig_group_parts group;
  ig_stretches key_stretches; /* of the items of dQ */
  /* These are for the forward. */
  int32_t key_box_rows;
  int32_t pack;         /* query heads whose rows interleave in one tile */
  int32_t streams_keys; /* no two items read the same */
  int32_t values_are_keys;
  int32_t values_transposed; /* V's map has keys along axis 0. No job is tall */
} ig_wide_params;

#endif
