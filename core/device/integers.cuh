/* Integer arithmetic for kernels. */
#ifndef IG_CORE_DEVICE_INTEGERS_CUH
#define IG_CORE_DEVICE_INTEGERS_CUH

#include "core/device/ptx.cuh"

namespace ig {

template <typename Integer>
IG_DEVICE Integer lesser(Integer a, Integer b) {
  return a < b ? a : b;
}

template <typename Integer>
IG_DEVICE Integer greater(Integer a, Integer b) {
  return a > b ? a : b;
}

IG_DEVICE int clamp(int value, int low, int high) { return lesser(greater(value, low), high); }

/* Tiles of `size` that cover `count`, which is not negative. */
IG_DEVICE int tiles_for(int count, int size) {
  return static_cast<int>(static_cast<uint32_t>(count + size - 1) / static_cast<uint32_t>(size));
}

}  // namespace ig
#endif
