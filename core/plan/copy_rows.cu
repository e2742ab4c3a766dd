/* Copies a [batch, row, head, dim] tensor between any strides, bit for bit. */
#include "core/attention/row_blocks.cuh"
#include "core/plan/staging.h"

namespace ig {
namespace {

template <typename Bits>
IG_DEVICE void copy_columns(const ig_copy_rows_params &params, int64_t index) {
  const ig_tensor &from = params.from;
  const ig_tensor &to = params.to;
  const int runs = tiles_for(static_cast<int>(to.shape[IG_AXIS_DIM]), IG_COPY_COLUMNS);
  const int64_t first = index % runs * IG_COPY_COLUMNS;
  index /= runs;
  int64_t source = first * from.strides[IG_AXIS_DIM];
  int64_t target = first * to.strides[IG_AXIS_DIM];
  IG_UNROLL for (int axis = IG_AXIS_DIM - 1; axis >= 0; axis--) {
    source += index % to.shape[axis] * from.strides[axis];
    target += index % to.shape[axis] * to.strides[axis];
    index /= to.shape[axis];
  }
  if (index > 0) return;
  const int64_t count = to.shape[IG_AXIS_DIM] - first;
  Bits values[IG_COPY_COLUMNS] = {};
  IG_UNROLL for (int i = 0; i < IG_COPY_COLUMNS; i++) {
    if (i < count) {
      values[i] = static_cast<const Bits *>(from.data)[source + i * from.strides[IG_AXIS_DIM]];
    }
  }
  IG_UNROLL for (int i = 0; i < IG_COPY_COLUMNS; i++) {
    if (i < count) static_cast<Bits *>(to.data)[target + i * to.strides[IG_AXIS_DIM]] = values[i];
  }
}

IG_DEVICE void copy_rows(const ig_copy_rows_params &params) {
  follow_previous_kernel();
  const int64_t *shape = params.to.shape;
  const int64_t runs = shape[IG_AXIS_BATCH] * shape[IG_AXIS_ROW] * shape[IG_AXIS_HEAD] *
                       tiles_for(static_cast<int>(shape[IG_AXIS_DIM]), IG_COPY_COLUMNS);
  for_warp_units((runs + kWarpSize - 1) / kWarpSize, [&](int64_t unit) {
    const int64_t index = unit * kWarpSize + lane_index();
    IG_HANDLES(IG_F32_F16_BF16);
    if (params.to.dtype == IG_F32) return copy_columns<uint32_t>(params, index);
    copy_columns<uint16_t>(params, index);
  });
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_copy_rows_kernel, ig_copy_rows_params, IG_ROW_KERNEL_THREADS, 1, 0, ig::copy_rows);
