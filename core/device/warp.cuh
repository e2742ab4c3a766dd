/* What most kernels need first: a thread's place in its block, and the kernel's in its stream. */
#ifndef IG_CORE_DEVICE_WARP_CUH
#define IG_CORE_DEVICE_WARP_CUH

#include "core/device/ptx.cuh"

namespace ig {

IG_DEVICE int lane_index() { return ptx::fresh_lane_index(); }

/* The same in every lane, as the compiler knows. */
IG_DEVICE int warp_index() { return ptx::uniform(ptx::thread_index() / kWarpSize); }

/* No address that follows from this stays in a register while the products run. */
IG_DEVICE uint32_t fresh_warp_index() {
  return static_cast<uint32_t>(ptx::fresh_thread_index()) / kWarpSize;
}

template <typename Number>
IG_DEVICE Number warp_sum(Number value) {
  IG_UNROLL for (int lanes = 1; lanes < kWarpSize; lanes *= 2) value +=
      ptx::shuffle_xor(value, lanes);
  return value;
}

IG_DEVICE uint32_t warp_or(uint32_t bits) {
  IG_UNROLL for (int lanes = 1; lanes < kWarpSize; lanes *= 2) bits |=
      ptx::shuffle_xor(bits, lanes);
  return bits;
}

/* Opens a kernel of a chain launched with IG_OVERLAP_PREVIOUS. */
IG_DEVICE void follow_previous_kernel() {
  ptx::wait_previous_kernel();
  ptx::release_next_kernel();
}

}  // namespace ig
#endif
