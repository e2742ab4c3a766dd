/* What the host passes to every kernel of the portable family. */
#ifndef IG_CORE_PORTABLE_PARAMS_H
#define IG_CORE_PORTABLE_PARAMS_H

#include "core/attention/schedule.h"
#include "core/attention/score_terms.h"
#include "core/plan/variants.h"

#ifdef __cplusplus
#define IG_CONSTANT_FUNCTION constexpr
#else
#define IG_CONSTANT_FUNCTION static inline
#endif

enum {
  IG_PORTABLE_THREADS = 128,
  IG_PORTABLE_CHUNK = 128 /* the most columns of a head that a block holds at once */
};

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
  ig_key_splits splits;
} ig_portable_inputs;

/* The rows that pass at a step: the most that fit the registers and the shared memory. */
IG_CONSTANT_FUNCTION int ig_portable_step(ig_job job, bool is_f32, int dim, ig_tier tier,
                                          int rows) {
  if (is_f32) return job != IG_JOB_output && dim >= IG_PORTABLE_CHUNK ? 16 : 32;
  const bool many_sums = rows > 64 || (dim > 64 && tier == IG_TIER_full);
  return job == IG_JOB_dk_dv && many_sums ? 32 : 64;
}

/* A [batch, row, head, column] output, with any strides. */
typedef struct {
  ig_tensor tensor;
  float scale;
  int32_t accumulate;
  int32_t in_vectors; /* it is overwritten, and its rows are aligned to 16 bytes */
} ig_portable_output;

/* Each of the schedule's items is done once for each chunk of the output's columns. */
typedef struct {
  ig_schedule schedule; /* a lane is a head */
  int32_t chunks;
} ig_portable_work;

#endif
