/* Plain attention in the case's dtype, and beside each of its sums the floor: how far rounding can
 * move that sum in any fused kernel. docs/internals/judge.md derives the terms. */
#ifndef IGH_ATTENTION_PLAIN_H
#define IGH_ATTENTION_PLAIN_H

#include "fuzz/harness/attention_exact.h"

/* Row-major, for each output of the pass; before the rounding to the output's dtype. */
typedef struct {
  double *values[IGH_OPERANDS];
  double *floors[IGH_OPERANDS];
  double *rms_floors[IGH_OPERANDS]; /* these hold only as the RMS of a row */
} igh_plain;

igh_plain igh_plain_new(const igh_exact *exact, igh_pass pass);
void igh_plain_free(igh_plain *plain);

#endif
