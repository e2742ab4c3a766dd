/* A row of O, dQ, dK or dV and its floors, while its terms are added. */
#ifndef IGH_PLAIN_ROW_SUM_H
#define IGH_PLAIN_ROW_SUM_H

#include <float.h>
#include <math.h>

#include "fuzz/harness/attention_rms.h"
#include "fuzz/harness/plain/model.h"

typedef struct {
  igh_operand output;
  int64_t width, row;
  igh_rms_row *rms;
} row_sum;

static inline row_sum row_sum_new(const model *m, igh_operand output, int64_t width) {
  return (row_sum){.output = output, .width = width, .rms = igh_rms_row_new(m->dtype, width)};
}

static inline void finish_row(const model *m, row_sum sum, double relative) {
  int64_t first = sum.row * sum.width;
  igh_rms_row_finish(sum.rms, m->plain->values[sum.output] + first, relative,
                     m->plain->rms_floors[sum.output] + first);
}

IGH_WIDEST_VECTORS static void add_scaled(double *restrict values, double *restrict floors,
                                          estimate factor, const double *restrict source,
                                          double flushed, int64_t width) {
  for (int64_t x = 0; x < width; x++) {
    values[x] += factor.value * source[x];
    floors[x] += factor.error * fabs(source[x]) + flushed;
  }
}

/* Adds factor * source to the row, and the factor's errors to its floors. */
static inline void add_term(const model *m, row_sum sum, estimate factor, igh_factor likely,
                            const double *restrict source) {
  int64_t width = sum.width;
  double *values = m->plain->values[sum.output] + sum.row * width;
  double *restrict floors = m->plain->floors[sum.output] + sum.row * width;
  /* A subnormal sum may be flushed before the scale or the dropout's factor is applied. */
  double flushed =
      FLT_MIN * igh_max(fabs(m->exact->scale), 1) / (1 - m->exact->run->attention.dropout);
  igh_rms_row_add(sum.rms, likely, source, values, flushed);
  add_scaled(values, floors, factor, source, flushed, width);
}

#endif
