/* A kernel from outside the library: sums[r] = the sum of row r of x. */
#ifndef EXAMPLE_ROW_SUM_H
#define EXAMPLE_ROW_SUM_H

#include "core/device/launch.h"

typedef struct {
  ig_tensor x;    /* f32 [rows, columns], any strides */
  ig_tensor sums; /* f32 [rows] */
} row_sum_params;

#ifdef __cplusplus
extern "C" {
#endif
extern const ig_kernel row_sum_kernel;
#ifdef __cplusplus
}
#endif
#endif
