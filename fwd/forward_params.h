/* What the host passes to the forward kernels. */
#ifndef IG_FWD_FORWARD_PARAMS_H
#define IG_FWD_FORWARD_PARAMS_H

#include "core/geometry.h"
#include "core/launch.h"

enum { IG_FORWARD_QUERY_BOX = 64 };

typedef struct {
  ig_tile_map q, k, v, o;
  ig_tensor lse;
  ig_geometry geometry;
  ig_work_order order; /* tile 0 holds a sequence's last queries */
  /* Counts the items drawn after each block's first. NULL: blocks take items in turn. */
  uint32_t *tickets;
  float scale_log2;
} ig_forward_params;

typedef struct {
  uint32_t *tickets;
} ig_forward_reset_params;

#endif
