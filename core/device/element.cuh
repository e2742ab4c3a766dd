/* Single elements of a float tensor whose type and strides are known only at run time. */
#ifndef IG_CORE_DEVICE_ELEMENT_CUH
#define IG_CORE_DEVICE_ELEMENT_CUH

#include "core/attention/band.cuh"

namespace ig {

IG_DEVICE float load_element(const ig_tensor &tensor, int64_t offset) {
  if (tensor.dtype == IG_F32) return static_cast<const float *>(tensor.data)[offset];
  const uint16_t bits = static_cast<const uint16_t *>(tensor.data)[offset];
  return tensor.dtype == IG_BF16 ? ptx::to_float(Bf16{bits}) : ptx::to_float(F16{bits});
}

IG_DEVICE void store_element(const ig_tensor &tensor, int64_t offset, float value) {
  if (tensor.dtype == IG_F32) {
    static_cast<float *>(tensor.data)[offset] = value;
  } else {
    static_cast<uint16_t *>(tensor.data)[offset] = tensor.dtype == IG_BF16
                                                       ? ptx::from_float<Bf16>(value).bits
                                                       : ptx::from_float<F16>(value).bits;
  }
}

/* Where a sequence's row starts in a [batch, row, head, dim] tensor. */
IG_DEVICE int64_t row_offset(const ig_tensor &tensor, const Rows &rows, int head, int row) {
  return rows.batch * tensor.strides[IG_AXIS_BATCH] +
         (rows.start + row) * tensor.strides[IG_AXIS_ROW] + head * tensor.strides[IG_AXIS_HEAD];
}

/* The same in a [batch, head, row] tensor, such as LSE. */
IG_DEVICE int64_t statistic_offset(const ig_tensor &tensor, const Rows &rows, int head, int row) {
  return rows.batch * tensor.strides[0] + head * tensor.strides[1] +
         (rows.start + row) * tensor.strides[2];
}

}  // namespace ig
#endif
