/* A kernel of a user's own, with the include that the first release documents. */
#include "core/ptx/ptx.cuh"

static IG_DEVICE void do_nothing(const int & /*params*/) {}

IG_KERNEL(igt_own_kernel, int, ig::kWarpSize, 1, 0, do_nothing);
