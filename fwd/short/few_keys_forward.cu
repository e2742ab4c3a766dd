/* The forward for up to IG_FEW_KEYS keys, with the sm90 family's bits. */
#include "fwd/short/kernel.cuh"

#define IG_DEFINE(dtype, width, tier)                                                              \
  IG_DEFINE_SHORT_FORWARD(ig_few_keys_forward, IG_KEY_TILE,                                        \
                          (width) == 64 && IG_TIER_##tier == IG_TIER_biased ? 2 : 3, dtype, width, \
                          tier)
IG_NARROW_SHORT_KERNELS(IG_DEFINE)
