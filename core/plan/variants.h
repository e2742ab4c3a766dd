/* The attention kernels that exist. This table drives the build, dispatch, the tests, the fuzzers
 * and the benchmark. A call takes the first variant that holds its dims. */
#ifndef IG_CORE_PLAN_VARIANTS_H
#define IG_CORE_PLAN_VARIANTS_H

#include "isograd.h"

// clang-format off
/* Family, dtype, head dim, and the query rows of the largest forward and backward tiles. */
#define IG_ATTENTION_VARIANTS(X)    \
  X(sm90, bf16, 64, 192, 128)       \
  X(sm90, bf16, 128, 128, 64)       \
  X(sm90, f16, 64, 192, 128)        \
  X(sm90, f16, 128, 128, 64)        \
  X(sm90_wide, bf16, 512, 128, 128) \
  X(sm90_wide, f16, 512, 128, 128)  \
  X(portable, bf16, 64, 128, 128)   \
  X(portable, bf16, 128, 128, 64)   \
  X(portable, bf16, 512, 64, 64)    \
  X(portable, f16, 64, 128, 128)    \
  X(portable, f16, 128, 128, 64)    \
  X(portable, f16, 512, 64, 64)     \
  X(portable, f32, 64, 64, 64)      \
  X(portable, f32, 128, 64, 64)     \
  X(portable, f32, 512, 64, 64)

/* IG_ATTENTION_VARIANTS(IG_KERNELS_OF) calls IG_KERNEL_ROW(pass, family, dtype, dim, tier, rows)
 * for each kernel. A pass takes its first kernel whose tier and rows will do. */
#define IG_KERNELS_OF(family, ...) IG_KERNELS_##family(__VA_ARGS__)

#define IG_TIERS(pass, family, dtype, dim, rows)         \
  IG_KERNEL_ROW(pass, family, dtype, dim, plain, rows)   \
  IG_KERNEL_ROW(pass, family, dtype, dim, sparse, rows)  \
  IG_KERNEL_ROW(pass, family, dtype, dim, dropout, rows) \
  IG_KERNEL_ROW(pass, family, dtype, dim, full, rows)

#define IG_KERNELS_sm90(dtype, dim, forward_rows, backward_rows) \
  IG_TALL_FORWARD_##forward_rows(dtype, dim)                     \
  IG_KERNEL_ROW(forward, sm90, dtype, dim, shaped, forward_rows) \
  IG_TIERS(forward, sm90, dtype, dim, 128)                       \
  IG_KERNEL_ROW(backward, sm90, dtype, dim, shaped, backward_rows) \
  IG_TIERS(backward, sm90, dtype, dim, backward_rows)

#define IG_TALL_FORWARD_128(dtype, dim)
#define IG_TALL_FORWARD_192(dtype, dim) IG_KERNEL_ROW(forward, sm90, dtype, dim, plain, 192)

#define IG_KERNELS_sm90_wide(dtype, dim, forward_rows, backward_rows)  \
  IG_KERNEL_ROW(forward, sm90_wide, dtype, dim, plain, forward_rows)   \
  IG_KERNEL_ROW(forward, sm90_wide, dtype, dim, full, forward_rows)    \
  IG_KERNEL_ROW(backward, sm90_wide, dtype, dim, plain, backward_rows) \
  IG_KERNEL_ROW(backward, sm90_wide, dtype, dim, full, backward_rows)

/* Only the variants with tall tiles are fast enough to gain by a plain tier. */
#define IG_KERNELS_portable(dtype, dim, forward_rows, backward_rows) \
  IG_PLAIN_PORTABLE_##forward_rows(dtype, dim, backward_rows)        \
  IG_KERNEL_ROW(forward, portable, dtype, dim, full, 64)             \
  IG_KERNEL_ROW(backward, portable, dtype, dim, full, 64)

#define IG_PLAIN_PORTABLE_64(dtype, dim, backward_rows)
#define IG_PLAIN_PORTABLE_128(dtype, dim, backward_rows)   \
  IG_KERNEL_ROW(forward, portable, dtype, dim, plain, 128) \
  IG_KERNEL_ROW(backward, portable, dtype, dim, plain, backward_rows)
// clang-format on

/* Options that cost time in the inner loop. The sparse tier has a block mask and nothing else, and
 * the shaped tier either a softcap or ALiBi. The full tier has everything, and stands in for a tier
 * that a pass lacks. */
typedef enum {
  IG_TIER_plain,
  IG_TIER_sparse,
  IG_TIER_shaped,
  IG_TIER_dropout,
  IG_TIER_full
} ig_tier;
typedef enum { IG_PASS_forward, IG_PASS_backward } ig_pass;
typedef enum { IG_FAMILY_sm90, IG_FAMILY_sm90_wide, IG_FAMILY_portable } ig_family;

/* A row's dtype as an ig_dtype, and as a kernel's element type. */
#define IG_DTYPE_bf16 IG_BF16
#define IG_DTYPE_f16 IG_F16
#define IG_DTYPE_f32 IG_F32
#define IG_ELEMENT_bf16 ig::Bf16
#define IG_ELEMENT_f16 ig::F16
#define IG_ELEMENT_f32 float

#define IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows) \
  ig_##pass##_##family##_##dtype##_d##dim##_##tier##_##rows

#endif
