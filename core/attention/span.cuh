/* Ranges of integers, for kernels. */
#ifndef IG_CORE_ATTENTION_SPAN_CUH
#define IG_CORE_ATTENTION_SPAN_CUH

#include "core/device/integers.cuh"

namespace ig {

/* From `begin` up to, but without, `end`. */
struct Span {
  int begin, end;

  IG_DEVICE int size() const { return greater(end - begin, 0); }
  IG_DEVICE bool holds(int index) const { return index >= begin && index < end; }
};

}  // namespace ig
#endif
