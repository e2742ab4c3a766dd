/* What the host passes to the kernels of the top-k backward. */
#ifndef IG_BWD_TOPK_PARAMS_H
#define IG_BWD_TOPK_PARAMS_H

#include "bwd/common/params.h"
#include "core/topk/params.h"

/* A share's columns come in runs, within which a lane's values of a product lie together. */
enum { IG_SHARE_RUN = 32 };
enum { IG_NO_SHARE = -1 };
enum { IG_LISTED_SLOTS = 256 }; /* that a warp lists at once */

/* A share is what one slot of one query gives to dK and dV, summed over some heads of the GQA
 * group. An entry is its index: by the wave's query, then those heads, then the slot. */
typedef struct {
  void *values;   /* [entries][width] */
  int32_t *rows;  /* [entries]: its key's row in the sums, or IG_NO_SHARE */
  float *sums;    /* [the wave's planes][k's rows][width] */
  int32_t is_f32; /* otherwise the values are bf16 */
  int32_t heads;  /* one part, or in bf16 two, whose rounded sums are added */
  int32_t width;
  int32_t dv_column; /* 0 if dV is summed into dK's columns */
} ig_shares;

typedef struct {
  ig_topk_inputs inputs;
  ig_stats_table stats;
  ig_attention_output dq;
  ig_shares shares;
  /* Of dS and P, before they are rounded. One sum of dK and dV has only one scale. */
  float factors[IG_OPERANDS];
  /* Between the two portable kernels: [entries][dS, P][stored_heads], of q's type. */
  void *weights;
  int32_t stored_heads;
  /* That a block of Hopper's kernel takes one after another. A share's parts must be among them. */
  uint32_t parts_in_turn;
} ig_topk_backward_params;

typedef struct {
  ig_shares shares;
  ig_wave wave;
  ig_attention_output outputs[IG_OPERANDS]; /* dK, and dV unless dK takes it */
  int32_t added_columns; /* of a dV that has its own in the shares, and that dK takes */
} ig_write_keys_params;

typedef struct {
  ig_topk_inputs inputs;
  ig_tensor given, sink;
  ig_tensor lse, lse_low; /* out */
} ig_topk_lse_params;

#endif
