/* What the two passes of attention_plain.h share. */
#ifndef IGH_PLAIN_MODEL_H
#define IGH_PLAIN_MODEL_H

#include "fuzz/harness/attention_ids.h"
#include "fuzz/harness/attention_plain.h"
#include "support/vectors.h"

/* A value, and a bound on its error. */
typedef struct {
  double value, error;
} estimate;

/* A row's LSE is high + low. Where it is large, a kernel's weights come from the LSE of its own
 * logits, so their errors move that too, but no weight leaves [0, 1]. */
typedef struct {
  double high, low;
  bool is_large;
  double rise;    /* how far those errors can move a large LSE */
  double movable; /* and how much weight they can take from the heaviest key or give to it */
} row_lse;

typedef struct {
  const igh_exact *exact;
  igh_plain *plain;
  ig_dtype dtype;
  double rounding;     /* relative, to the dtype */
  double underflow;    /* absolute, to the dtype, or a flushed f32 subnormal */
  igh_dot *deltas;     /* D, by row of q */
  row_lse *lses;       /* likewise */
  igh_namings namings; /* the backward's, with key_ids */
} model;

static inline int64_t query_rows(const igh_exact *exact) {
  return exact->run->tensors[IGH_Q].count / exact->dim;
}

row_lse igh_large_lse(const model *m, igh_query query);
void igh_plain_forward(const model *m);
void igh_plain_backward(model *m);

#endif
