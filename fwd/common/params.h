/* What the host passes to the forward kernels. */
#ifndef IG_FWD_COMMON_PARAMS_H
#define IG_FWD_COMMON_PARAMS_H

#include "core/attention/schedule.h"
#include "core/attention/score_terms.h"
#include "core/device/launch.h"
#include "core/portable/params.h"
#include "core/sm90_wide/params.h"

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
  ig_schedule schedule; /* a lane is a head; tile 0 holds a sequence's last queries */
  ig_tile_table table;
  /* Counts the items drawn after each block's first. NULL: blocks take items in turn. */
  uint32_t *tickets;
  int32_t slabs, value_slabs; /* that hold columns of K, and of V */
  int32_t needs_previous;     /* even the first item needs the kernel before */
} ig_forward_params;

typedef struct {
  uint32_t *tickets;
} ig_forward_reset_params;

/* What a row gives beside O. Any may be absent. */
typedef struct {
  ig_tensor lse, lse_low, max_logit;
  ig_tensor shift, sum; /* of a split: in place of its LSE */
  ig_tensor sink;
} ig_forward_statistics;

/* In these two, split s of head h writes head s * heads_q + h. */
typedef struct {
  ig_portable_inputs inputs;
  ig_portable_work work;
  ig_portable_output o;
  ig_forward_statistics statistics;
} ig_portable_forward_params;

typedef struct {
  ig_wide_params wide;
  ig_forward_statistics statistics;
} ig_wide_forward_params;

typedef struct {
  ig_tensor part_o, o;
  ig_forward_statistics parts, whole;
  ig_geometry geometry;
  int64_t blocks;
  int32_t splits;
} ig_merge_splits_params;

#endif
