/* Elements of every dtype as doubles. Rounding is to nearest even, in one step. */
#ifndef IGH_ELEMENT_H
#define IGH_ELEMENT_H

#include "isograd.h"

#ifdef __cplusplus
extern "C" {
#endif

size_t igh_dtype_bytes(ig_dtype dtype);
const char *igh_dtype_name(ig_dtype dtype); /* "bf16" */
double igh_epsilon(ig_dtype dtype);         /* the gap from 1 to the next value; 0 for integers */
double igh_tiniest(ig_dtype dtype);         /* the least subnormal */
double igh_largest(ig_dtype dtype);         /* the greatest finite value */

double igh_round(ig_dtype dtype, double value);
double igh_load(ig_dtype dtype, const void *array, int64_t index);
/* An integer dtype takes only values that it can hold. */
void igh_store(ig_dtype dtype, void *array, int64_t index, double value);

/* The same for `count` elements in a row, and several times faster. */
void igh_round_many(ig_dtype dtype, int64_t count, const double *values, double *rounded);
void igh_load_many(ig_dtype dtype, const void *array, int64_t first, int64_t count, double *values);
void igh_store_many(ig_dtype dtype, void *array, int64_t first, int64_t count,
                    const double *values);

#ifdef __cplusplus
}
#endif
#endif
