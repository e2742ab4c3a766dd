/* The floor of the RMS bound, for a row that is a sum of factors times rows of an input. Errors
 * that are independent add as squares, so it does not grow with the terms. docs/internals/judge.md
 * derives it.
 */
#ifndef IGH_ATTENTION_RMS_H
#define IGH_ATTENTION_RMS_H

#include "isograd.h"

/* Of any f32 sum, relative to its largest partial sum: 512 additions at their worst. */
#define IGH_STEADY_SUM_ERROR 0x1p-15
/* Six standard deviations of a rounding error, which is uniform within its bound: 6 / sqrt(3). */
#define IGH_DEVIATIONS 3.5

typedef struct {
  double value;  /* before any rounding */
  double error;  /* its bound, where roundings that are independent count as such */
  double common; /* the part of that which may have one sign, whatever the factor's */
} igh_factor;

/* One row at a time, so each thread needs its own. */
typedef struct igh_rms_row igh_rms_row;

igh_rms_row *igh_rms_row_new(ig_dtype dtype, int64_t width);
void igh_rms_row_free(igh_rms_row *row);

/* `partial` is the sum so far. Each of its elements may lose `flushed` to this term. */
void igh_rms_row_add(igh_rms_row *row, igh_factor factor, const double *source,
                     const double *partial, double flushed);
/* Gives each element of `sum` its floor, and starts the next row. The whole sum may be off by
 * `relative`. */
void igh_rms_row_finish(igh_rms_row *row, const double *sum, double relative, double *floors);

#endif
