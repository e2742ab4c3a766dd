/* What the host passes to the sm90 forward. */
#ifndef IG_FWD_SM90_PARAMS_H
#define IG_FWD_SM90_PARAMS_H

#include "core/attention/key_splits.h"
#include "core/attention/operands.h"
#include "core/attention/schedule.h"
#include "core/attention/score_terms.h"
#include "core/attention/tile_table.h"
#include "core/device/launch.h"
#include "fwd/common/params.h"

enum { IG_FORWARD_CONSUMER_ROWS = 64, IG_PACKING_BITS = 16 };

/* A consumer's rows are `queries` queries of each of `heads` heads, one head after another. */
typedef struct {
  int32_t heads, queries;
  int32_t inverse; /* of `queries`, rounded up, with IG_PACKING_BITS after the point */
} ig_packing;

typedef struct {
  ig_tile_map q, keys[IG_OPERANDS];
  ig_tile_map o;
  ig_forward_outputs outputs;
  ig_geometry geometry;
  ig_score_terms terms;
  ig_schedule schedule; /* a head set is the packed heads; tile 0 holds the last queries */
  ig_tile_table table;
  ig_key_splits splits;
  ig_packing packing;
  ig_inline_check check;
  /* Counts the items drawn after each block's first. NULL: blocks take items in turn. */
  uint32_t *tickets;
  int32_t slabs[IG_OPERANDS]; /* that hold columns of K, and of V */
  int32_t has_o_map;          /* O has 16-bit elements, and heads are not packed */
  int32_t key_box_rows;
  int32_t may_stream_keys;
  int32_t prefetched_steps;  /* how far ahead the loaders ask L2 for their tiles */
  int32_t key_loaders;       /* 2 for small pages: K has less time than V to arrive */
  int32_t values_transposed; /* V's map has keys along axis 0. Only in the full tier */
  /* Whether even the first item needs the results of the kernel before. */
  int32_t needs_previous;
} ig_sm90_forward_params;

#endif
