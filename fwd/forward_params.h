/* What the host passes to the forward kernels. */
#ifndef IG_FWD_FORWARD_PARAMS_H
#define IG_FWD_FORWARD_PARAMS_H

#include "core/launch.h"
#include "core/portable/params.h"
#include "core/schedule.h"
#include "core/score_terms.h"

enum { IG_FORWARD_QUERY_BOX = 64 };

typedef struct {
  ig_tensor o, lse, max_logit;
} ig_forward_outputs;

typedef struct {
  ig_tile_map q, k, v, o; /* o only if it has 16-bit elements */
  ig_forward_outputs outputs;
  ig_tensor sink;
  ig_geometry geometry;
  ig_score_terms terms;
  ig_schedule schedule; /* a lane is a head; tile 0 holds a sequence's last queries */
  /* Counts the items drawn after each block's first. NULL: blocks take items in turn. */
  uint32_t *tickets;
  int32_t slabs, value_slabs; /* that hold columns of K, and of V */
  int32_t needs_previous;     /* even the first item needs the kernel before */
} ig_forward_params;

typedef struct {
  uint32_t *tickets;
} ig_forward_reset_params;

typedef struct {
  ig_portable_inputs inputs;
  ig_portable_work work;
  ig_portable_output o;
  ig_tensor lse, max_logit, sink;
} ig_portable_forward_params;

#endif
