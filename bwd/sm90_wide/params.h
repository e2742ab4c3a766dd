/* What the host passes to the wide backward. */
#ifndef IG_BWD_SM90_WIDE_PARAMS_H
#define IG_BWD_SM90_WIDE_PARAMS_H

#include "bwd/common/params.h"
#include "core/sm90_wide/params.h"

enum { IG_WIDE_DK, IG_WIDE_DV, IG_WIDE_DQ }; /* the jobs */

/* Where the parts of one gradient add up. A warp's 16 rows of one run of slabs have a
 * semaphore, which counts the parts added, and their values lie as in its registers. */
typedef struct {
  float *values;        /* [heads][blocks][slabs][16 * IG_SLAB] */
  uint32_t *semaphores; /* [heads][blocks][2] */
  int64_t blocks;       /* of 16 rows */
} ig_part_sums;

typedef struct {
  ig_wide_params wide;
  ig_stats_table stats;
  ig_part_sums part_sums[IG_WIDE_MOST_JOBS];
  int32_t first_job; /* of a fitted kernel, whose longest items go first */
} ig_wide_backward_params;

#endif
