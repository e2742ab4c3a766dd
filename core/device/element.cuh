/* Single elements of a float tensor whose type and strides are known only at run time. */
#ifndef IG_CORE_DEVICE_ELEMENT_CUH
#define IG_CORE_DEVICE_ELEMENT_CUH

#include "core/device/ptx.cuh"

namespace ig {

IG_DEVICE float load_element(const ig_tensor &tensor, int64_t offset) {
  IG_HANDLES(IG_F32_F16_BF16);
  if (tensor.dtype == IG_F32) return static_cast<const float *>(tensor.data)[offset];
  const uint16_t bits = static_cast<const uint16_t *>(tensor.data)[offset];
  return tensor.dtype == IG_BF16 ? ptx::to_float(Bf16{bits}) : ptx::to_float(F16{bits});
}

IG_DEVICE void store_element(const ig_tensor &tensor, int64_t offset, float value) {
  IG_HANDLES(IG_F32_F16_BF16);
  if (tensor.dtype == IG_F32) {
    static_cast<float *>(tensor.data)[offset] = value;
  } else {
    static_cast<uint16_t *>(tensor.data)[offset] = tensor.dtype == IG_BF16
                                                       ? ptx::from_float<Bf16>(value).bits
                                                       : ptx::from_float<F16>(value).bits;
  }
}

/* Adding a zero leaves the element alone, so what no sequence uses keeps its bits. */
IG_DEVICE void store_or_add(const ig_tensor &tensor, int64_t offset, float value, bool adds) {
  if (!adds) {
    store_element(tensor, offset, value);
  } else if (value != 0) {
    store_element(tensor, offset, value + load_element(tensor, offset));
  }
}

}  // namespace ig
#endif
