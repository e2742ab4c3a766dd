/* The forward for up to 64 queries and keys. */
#include "fwd/short/kernel.cuh"

#define IG_DEFINE(...) IG_DEFINE_SHORT_FORWARD(ig_short_forward, IG_SHORT_ROWS, 4, __VA_ARGS__)
IG_SHORT_KERNELS(IG_DEFINE)
