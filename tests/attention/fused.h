/* A fused attention kernel's arithmetic on the host, to try the judge on: a lazy online softmax,
 * an approximate exp2, operands rounded to the dtype, truncating sums and flushed subnormals. */
#ifndef IGT_FUSED_H
#define IGT_FUSED_H

#include "fuzz/harness/attention.h"

typedef enum {
  IGT_NO_FLAW = 0,
  IGT_SPLIT_TF32,  /* no flaw either: an f32 product is three of TF32, as in the portable kernels */
  IGT_MISSING_KEY, /* the last query of head 0 skips its middle key */
  IGT_DOUBLED_KEY, /* or counts it twice */
  IGT_WIDER_WINDOW,
  IGT_NARROW_SUMS,   /* running sums are kept in the dtype */
  IGT_TF32_PRODUCTS, /* f32 operands keep 10 bits of fraction */
  IGT_TF32_DOTS,     /* only those of the scores and dP */
  IGT_TF32_WEIGHTED  /* only those of O, dQ, dK and dV */
} igt_flaw;

/* Writes the pass's outputs into the run's mirrors. */
void igt_fused(igh_attention *run, igh_pass pass, igt_flaw flaw);

#endif
