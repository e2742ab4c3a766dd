/* The attention kernels that exist. This table drives the build, dispatch and the tests.
 * Columns: family, dtype, head dim, and the query rows of a forward and of a backward tile. */
#ifndef IG_CORE_VARIANTS_H
#define IG_CORE_VARIANTS_H

#include "isograd.h"

// clang-format off
#define IG_ATTENTION_VARIANTS(X) \
  X(sm90, bf16, 64, 192, 128)    \
  X(sm90, bf16, 128, 128, 64)    \
  X(sm90, f16, 64, 192, 128)     \
  X(sm90, f16, 128, 128, 64)
// clang-format on

/* A row's dtype as an ig_dtype, and as a kernel's element type. */
#define IG_DTYPE_bf16 IG_BF16
#define IG_DTYPE_f16 IG_F16
#define IG_ELEMENT_bf16 ig::Bf16
#define IG_ELEMENT_f16 ig::F16

/* The name of a row's ig_kernel for a pass. */
#define IG_VARIANT_KERNEL(pass, family, dtype, dim) ig_##pass##_##family##_##dtype##_d##dim

#endif
