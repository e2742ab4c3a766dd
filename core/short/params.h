/* What the host passes to all kernels for short sequences. */
#ifndef IG_CORE_SHORT_PARAMS_H
#define IG_CORE_SHORT_PARAMS_H

#include "core/attention/operands.h"

enum { IG_SHORT_ROWS = 64, IG_SHORT_SHARED_BYTES = 99 * 1024 };

/* Calls X(dtype, width, tier) for each kernel of a job. A width is the columns that the products
 * take of every operand, and with 0 those follow the dims. A call takes the first row that will do.
 */
#define IG_NARROW_SHORT_KERNELS(X) IG_NARROW_SHORT_IN(X, bf16) IG_NARROW_SHORT_IN(X, f16)
#define IG_NARROW_SHORT_IN(X, dtype) \
  X(dtype, 32, plain) X(dtype, 32, biased) X(dtype, 64, plain) X(dtype, 64, biased)
#define IG_SHORT_KERNELS(X) \
  IG_NARROW_SHORT_KERNELS(X) X(bf16, 0, plain) X(bf16, 0, full) X(f16, 0, plain) X(f16, 0, full)

/* Rows in a block's shared memory, whose size follows from the call. Both count elements. */
typedef struct {
  int32_t start, pitch;
} ig_short_tile;

#endif
