#include "core/plan/staging.h"

#include <string.h>

#include "core/base/report.h"
#include "core/base/tensor.h"
#include "core/plan/dispatch.h"

extern const ig_kernel ig_copy_rows_kernel;

bool ig_rows_empty(const ig_tensor *tensor) {
  return tensor->shape[IG_AXIS_BATCH] == 0 || tensor->shape[IG_AXIS_ROW] == 0 ||
         tensor->shape[IG_AXIS_HEAD] == 0;
}

bool ig_rows_aligned(const ig_tensor *tensor, int bytes) {
  if (ig_rows_empty(tensor)) return true;
  if ((uintptr_t)tensor->data % (unsigned)bytes != 0 ||
      (tensor->strides[IG_AXIS_DIM] != 1 && tensor->shape[IG_AXIS_DIM] > 1)) {
    return false;
  }
  const int element = ig_dtype_bytes(tensor->dtype);
  for (int axis = 0; axis < IG_AXIS_DIM; axis++) {
    const int64_t stride = tensor->strides[axis];
    if (stride < 0 || stride >= ((int64_t)1 << 40) / element || stride * element % bytes != 0) {
      return false;
    }
  }
  return true;
}

bool ig_rows_in_vectors(const ig_tensor *tensor) {
  return ig_rows_empty(tensor) ||
         (ig_rows_aligned(tensor, 16) &&
          tensor->shape[IG_AXIS_DIM] * ig_dtype_bytes(tensor->dtype) % 16 == 0);
}

/* An axis that the tensor broadcasts stays broadcast. */
ig_tensor ig_staged_like(ig_attention_plan *plan, const ig_tensor *tensor) {
  ig_tensor staged = *tensor;
  const int element = ig_dtype_bytes(tensor->dtype);
  int64_t elements = ig_tiles_for(tensor->shape[IG_AXIS_DIM], 16 / element) * (16 / element);
  staged.strides[IG_AXIS_DIM] = 1;
  for (int axis = IG_AXIS_DIM - 1; axis >= 0; axis--) {
    if (tensor->strides[axis] == 0) continue;
    staged.strides[axis] = elements;
    if (__builtin_mul_overflow(elements, tensor->shape[axis], &elements)) elements = INT64_MAX;
  }
  staged.data = ig_plan_take(plan, elements, element);
  return staged;
}

ig_status ig_copy_rows(ig_attention_plan *plan, const ig_tensor *from, const ig_tensor *to,
                       const char *name) {
  if (plan->layout.overflowed) return IG_OK; /* the call is refused for that */
  ig_copy_rows_params params = {*from, *to};
  int64_t threads = ig_tiles_for(to->shape[IG_AXIS_DIM], IG_COPY_COLUMNS);
  for (int axis = 0; axis < IG_AXIS_DIM; axis++) {
    if (to->strides[axis] == 0) params.to.shape[axis] = 1;
    threads *= params.to.shape[axis];
  }
  if (!plan->dry) ig_note_kernels("copy %s", name);
  return ig_plan_launch_rows(plan, &ig_copy_rows_kernel, ig_tiles_for(threads, 32), &params);
}

ig_status ig_stage_input(ig_attention_plan *plan, ig_tensor *tensor, const char *name) {
  if (ig_rows_aligned(tensor, 16)) return IG_OK;
  const ig_tensor given = *tensor;
  *tensor = ig_staged_like(plan, &given);
  return ig_copy_rows(plan, &given, tensor, name);
}

ig_tensor ig_transposed(ig_tensor tensor) {
  const ig_tensor given = tensor;
  tensor.shape[IG_AXIS_ROW] = given.shape[IG_AXIS_DIM];
  tensor.strides[IG_AXIS_ROW] = given.strides[IG_AXIS_DIM];
  tensor.shape[IG_AXIS_DIM] = given.shape[IG_AXIS_ROW];
  tensor.strides[IG_AXIS_DIM] = given.strides[IG_AXIS_ROW];
  return tensor;
}

/* A box starts at a multiple of 16 bytes, so each sequence must start at its first row. */
bool ig_takes_transposed_values(const ig_attention_plan *plan) {
  enum { MOST_QUERIES = 64, LEAST_KEYS = 256 }; /* otherwise the copy pays */
  const ig_attention_problem *problem = &plan->problem;
  if (ig_rows_aligned(&problem->args.v, 16)) return false;
  const ig_tensor by_key = ig_transposed(problem->args.v);
  return ig_has_feature(plan, IG_FEATURE_TRANSPOSED_V) && problem->max_q <= MOST_QUERIES &&
         problem->max_k >= LEAST_KEYS && !problem->packed && !problem->paged &&
         !ig_present(&problem->args.left_pad_k) && ig_rows_aligned(&by_key, 16);
}

bool ig_values_are_keys(const ig_attention_problem *problem) {
  const ig_tensor *k = &problem->args.k;
  const ig_tensor *v = &problem->args.v;
  return k->data == v->data && problem->dim_v <= problem->dim &&
         memcmp(k->strides, v->strides, sizeof k->strides) == 0;
}
