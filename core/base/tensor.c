#include "core/base/tensor.h"

int ig_dtype_bytes(ig_dtype dtype) {
  switch (dtype) {
    case IG_U8:
      return 1;
    case IG_F16:
    case IG_BF16:
      return 2;
    case IG_F32:
    case IG_I32:
      return 4;
    case IG_F64:
    case IG_I64:
      return 8;
  }
  return 0;
}

const char *ig_dtype_name(ig_dtype dtype) {
  switch (dtype) {
    case IG_F32:
      return "f32";
    case IG_F16:
      return "f16";
    case IG_BF16:
      return "bf16";
    case IG_F64:
      return "f64";
    case IG_I32:
      return "i32";
    case IG_I64:
      return "i64";
    case IG_U8:
      return "u8";
  }
  return "unknown";
}

/* Strides wrap for an absurd shape, which the argument checks then refuse. */
static ig_tensor row_major(ig_tensor tensor) {
  uint64_t stride = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; axis--) {
    tensor.strides[axis] = (int64_t)stride;
    stride *= (uint64_t)tensor.shape[axis];
  }
  return tensor;
}

ig_tensor ig_tensor1(const void *data, ig_dtype dtype, int64_t n0) {
  return row_major((ig_tensor){(void *)data, dtype, 1, {n0}, {0}});
}

ig_tensor ig_tensor2(const void *data, ig_dtype dtype, int64_t n0, int64_t n1) {
  return row_major((ig_tensor){(void *)data, dtype, 2, {n0, n1}, {0}});
}

ig_tensor ig_tensor3(const void *data, ig_dtype dtype, int64_t n0, int64_t n1, int64_t n2) {
  return row_major((ig_tensor){(void *)data, dtype, 3, {n0, n1, n2}, {0}});
}

ig_tensor ig_tensor4(const void *data, ig_dtype dtype, int64_t n0, int64_t n1, int64_t n2,
                     int64_t n3) {
  return row_major((ig_tensor){(void *)data, dtype, 4, {n0, n1, n2, n3}, {0}});
}

bool ig_is_first_columns(const ig_tensor *part, const ig_tensor *whole) {
  if (part->data != whole->data || part->dtype != whole->dtype ||
      part->shape[3] > whole->shape[3]) {
    return false;
  }
  for (int axis = 0; axis < 4; axis++) {
    if (part->shape[axis] > 1 && part->strides[axis] != whole->strides[axis]) return false;
  }
  return true;
}
