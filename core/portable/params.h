/* What the host passes to every kernel of the portable family. */
#ifndef IG_CORE_PORTABLE_PARAMS_H
#define IG_CORE_PORTABLE_PARAMS_H

#include "core/schedule.h"
#include "core/score_terms.h"

enum {
  IG_PORTABLE_THREADS = 128,
  IG_PORTABLE_CHUNK = 128 /* the most columns of a head that a block holds at once */
};

/* A side's two operands: Q and dO for the queries, and K and V for the keys. */
typedef enum { IG_SCORE_OPERAND, IG_VALUE_OPERAND, IG_OPERANDS } ig_operand;

typedef struct {
  ig_tensor operands[IG_SIDES][IG_OPERANDS]; /* with rows aligned to 16 bytes */
  ig_geometry geometry;
  ig_score_terms terms;
} ig_portable_inputs;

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
