/* What the host passes to the backward of every family. */
#ifndef IG_BWD_COMMON_PARAMS_H
#define IG_BWD_COMMON_PARAMS_H

#include "core/attention/operands.h"

/* What the backward needs to know of two neighbouring queries: the least that a bulk copy moves. */
typedef struct {
  alignas(
      16) float lse[2]; /* in the tier's units; +inf adds to no gradient; -0 marks a large one */
  float delta[2];       /* D */
} ig_row_stats;

enum { IG_MOST_STATS_BLOCKS = 1024 }; /* of OGradDotO */

typedef struct {
  ig_row_stats *pairs; /* [heads_q][per_head] */
  float *large;        /* [heads_q][per_head][2][2]: a marked row's LSE, and its low part */
  int64_t per_head;
  /* One for each block of OGradDotO, which sets it if it has marked a row. */
  uint32_t *large_flags;
  int32_t flag_count;
} ig_stats_table;

enum { IG_DQ, IG_DK, IG_DV, IG_GRADIENTS };

#endif
