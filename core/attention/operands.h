/* How the host describes the inputs and the outputs of attention to kernels that take any job. */
#ifndef IG_CORE_ATTENTION_OPERANDS_H
#define IG_CORE_ATTENTION_OPERANDS_H

#include "core/attention/key_splits.h"
#include "core/attention/pages.h"
#include "core/attention/score_terms.h"
#include "core/attention/tile_table.h"

/* What an item computes. Only the wide kernels keep dK and dV apart. */
typedef enum {
  IG_JOB_output,
  IG_JOB_dq,
  IG_JOB_dk_dv,
  IG_JOB_dk,
  IG_JOB_dv,
  IG_JOB_d_bias,
  IG_JOB_lse
} ig_job;

/* A side's two operands: Q and dO for the queries, and K and V for the keys. */
typedef enum { IG_SCORE_OPERAND, IG_VALUE_OPERAND, IG_OPERANDS } ig_operand;

typedef struct {
  ig_tensor operands[IG_SIDES][IG_OPERANDS]; /* with rows aligned to 16 bytes */
  ig_geometry geometry;
  ig_score_terms terms;
  ig_tile_table tables[IG_SIDES]; /* by the side that the items own */
  ig_key_splits splits;           /* these two are for the forward */
  ig_pages pages;
} ig_attention_inputs;

/* A [batch, row, head, column] output, with any strides. */
typedef struct {
  ig_tensor tensor;
  float scale;
  int32_t accumulate;
  int32_t in_vectors; /* it is overwritten, and its rows are aligned to 16 bytes */
} ig_attention_output;

#endif
