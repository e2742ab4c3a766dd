/* What the host passes to the sm90 forward. */
#ifndef IG_FWD_SM90_PARAMS_H
#define IG_FWD_SM90_PARAMS_H

#include "core/attention/schedule.h"
#include "core/attention/score_terms.h"
#include "core/device/launch.h"

enum { IG_FORWARD_QUERY_BOX = 64 };

typedef struct {
  ig_tensor o, lse, lse_low, max_logit;
} ig_forward_outputs;

typedef struct {
  ig_tile_map q, k, v, o; /* o only if it has 16-bit elements */
  ig_forward_outputs outputs;
  ig_tensor sink;
  ig_geometry geometry;
  ig_score_terms terms;
  ig_schedule schedule; /* a head set is one head; tile 0 holds the last queries */
  ig_tile_table table;
  /* Counts the items drawn after each block's first. NULL: blocks take items in turn. */
  uint32_t *tickets;
  int32_t slabs, value_slabs; /* that hold columns of K, and of V */
  /* Whether even the first item needs the results of the kernel before. */
  int32_t needs_previous;
} ig_sm90_forward_params;

#endif
