/* Integers and ranges of them, for kernels. */
#ifndef IG_CORE_ATTENTION_SPAN_CUH
#define IG_CORE_ATTENTION_SPAN_CUH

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

/* From `begin` up to, but without, `end`. */
struct Span {
  int begin, end;

  IG_DEVICE int size() const { return greater(end - begin, 0); }
  IG_DEVICE bool holds(int index) const { return index >= begin && index < end; }
};

}  // namespace ig
#endif
