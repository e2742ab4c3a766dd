/* Elements of strided tensors, as doubles. A store rounds once, to nearest even. */
#ifndef IG_REFERENCE_ELEMENTS_H
#define IG_REFERENCE_ELEMENTS_H

#include "core/base/tensor.h"

/* A position in a tensor. Axes that it lacks are left out. */
typedef struct {
  int64_t axis[4];
} ig_ref_index;

#define IG_AT(...) ((ig_ref_index){{__VA_ARGS__}})

static inline int64_t ig_ref_offset(const ig_tensor *tensor, ig_ref_index at) {
  int64_t offset = 0;
  for (int axis = 0; axis < tensor->ndim; axis++) offset += at.axis[axis] * tensor->strides[axis];
  return offset;
}

static inline int64_t ig_ref_integer(const ig_tensor *tensor, ig_ref_index at) {
  const int64_t offset = ig_ref_offset(tensor, at);
  if (tensor->dtype == IG_U8) return ((const uint8_t *)tensor->data)[offset];
  if (tensor->dtype == IG_I32) return ((const int32_t *)tensor->data)[offset];
  return ((const int64_t *)tensor->data)[offset];
}

/* `count` elements along the last axis, from `at` on. Writes to an absent tensor do nothing. */
void ig_ref_load(const ig_tensor *tensor, ig_ref_index at, int64_t count, double *values);
void ig_ref_store(const ig_tensor *tensor, ig_ref_index at, int64_t count, const double *values);
void ig_ref_add(const ig_tensor *tensor, ig_ref_index at, int64_t count, const double *values);
void ig_ref_fill(const ig_tensor *tensor, ig_ref_index at, int64_t count, double value);

/* One element, or `otherwise` if the tensor is absent. */
static inline double ig_ref_get(const ig_tensor *tensor, ig_ref_index at, double otherwise) {
  double value = otherwise;
  if (ig_present(tensor)) ig_ref_load(tensor, at, 1, &value);
  return value;
}

#endif
