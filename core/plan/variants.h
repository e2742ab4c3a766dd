/* The attention kernels that exist, and what each serves. Dispatch reads only these tables. So do
 * the build, the tests, the fuzzers and the benchmark. */
#ifndef IG_CORE_PLAN_VARIANTS_H
#define IG_CORE_PLAN_VARIANTS_H

#include "core/attention/tiers.h"
#include "core/base/dtypes.h"

/* What a family can do, beside its dtypes and dims. */
enum {
  IG_FEATURE_BLOCKS_OF_64 = 1, /* it skips hidden tiles of 64 by 64 */
  IG_FEATURE_TRANSPOSED_V = 2, /* for short queries it reads a transposed V without a copy */
  /* In that pass, its variants of dim 512 also take the wider Q and K of latent attention. */
  IG_FEATURE_LATENT_FORWARD = 4,
  IG_FEATURE_LATENT_BACKWARD = 8
};

// clang-format off
/* Family, instruction set, features, and the options that all its tiers have. The name is also that
 * of its folders in fwd/ and bwd/. */
#define IG_FAMILIES(X)                                                                   \
  X(sm90, sm90a, IG_FEATURE_TRANSPOSED_V, IG_OPTION_NEGATIVE_SCALE | IG_OPTION_PAGES)    \
  X(sm90_wide, sm90a, IG_FEATURE_BLOCKS_OF_64 | IG_FEATURE_TRANSPOSED_V |                \
                      IG_FEATURE_LATENT_FORWARD,                                         \
    IG_OPTION_TILE_TABLE | IG_OPTION_PAGES | IG_OPTION_TRANSPOSED_V)                         \
  X(portable, sm80, IG_FEATURE_BLOCKS_OF_64 | IG_FEATURE_LATENT_FORWARD |                \
                    IG_FEATURE_LATENT_BACKWARD, 0)

/* Family, dtype, head dim, and the query rows of the largest forward and backward tiles.
 * A call takes the first row that will do, so faster families and narrower dims come first. */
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
 * for each kernel. A pass takes its first tier that has the call's options, so the full tier
 * comes last. Within a tier, taller tiles come first. */
#define IG_KERNELS_OF(family, ...) IG_KERNELS_##family(__VA_ARGS__)

#define IG_KERNELS_sm90(dtype, dim, forward_rows, backward_rows) \
  IG_TALL_FORWARD_##forward_rows(dtype, dim)                     \
  IG_SM90_TIERS(forward, dtype, dim, 128, forward_rows)          \
  IG_KERNEL_ROW(forward, sm90, dtype, dim, sparse, 64)           \
  IG_SM90_TIERS(backward, dtype, dim, backward_rows, backward_rows)

#define IG_SM90_TIERS(pass, dtype, dim, rows, shaped_rows)   \
  IG_KERNEL_ROW(pass, sm90, dtype, dim, plain, rows)         \
  IG_KERNEL_ROW(pass, sm90, dtype, dim, sparse, rows)        \
  IG_KERNEL_ROW(pass, sm90, dtype, dim, shaped, shaped_rows) \
  IG_KERNEL_ROW(pass, sm90, dtype, dim, dropout, rows)       \
  IG_KERNEL_ROW(pass, sm90, dtype, dim, full, rows)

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

/* Hopper kernels that are fitted to common dims, or to a bias. Each stands in for a variant, and has
 * its bits. Pass, the family whose source it is, dtype, the dim of the variant that it stands in for,
 * its own dims of Q and of V, and its tier. A call takes the first row that will do. */
#define IG_FITTED_KERNELS(X) IG_FITTED_TO(X, bf16) IG_FITTED_TO(X, f16)
#define IG_FITTED_TO(X, dtype)                        \
  X(forward, sm90, dtype, 64, 64, 64, biased)         \
  X(forward, sm90, dtype, 128, 128, 128, biased)      \
  X(forward, sm90, dtype, 128, 96, 96, plain)         \
  X(forward, sm90, dtype, 512, 192, 128, plain)       \
  X(forward, sm90, dtype, 512, 160, 160, plain)       \
  X(forward, sm90, dtype, 512, 192, 192, plain)       \
  X(forward, sm90, dtype, 512, 256, 256, plain)       \
  X(backward, sm90, dtype, 128, 96, 96, plain)        \
  X(backward, sm90_wide, dtype, 64, 64, 64, plain)    \
  X(backward, sm90_wide, dtype, 128, 128, 128, plain) \
  X(backward, sm90_wide, dtype, 512, 192, 128, plain) \
  X(backward, sm90_wide, dtype, 512, 160, 160, plain) \
  X(backward, sm90_wide, dtype, 512, 192, 192, plain) \
  X(backward, sm90_wide, dtype, 512, 256, 256, plain)
// clang-format on

#define IG_FAMILY_NAME(family, ...) IG_FAMILY_##family,
typedef enum { IG_FAMILIES(IG_FAMILY_NAME) } ig_family;
typedef enum { IG_PASS_forward, IG_PASS_backward } ig_pass;

#define IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows) \
  ig_##pass##_##family##_##dtype##_d##dim##_##tier##_##rows
#define IG_FITTED_KERNEL(pass, family, dtype, variant_dim, dim, dim_v, tier) \
  ig_##pass##_##family##_##dtype##_fitted_##dim##_##dim_v##_##tier

#endif
