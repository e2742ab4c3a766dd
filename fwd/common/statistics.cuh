/* Stores a warp's 16 rows of the forward's f32 outputs, straight from registers. */
#ifndef IG_FWD_COMMON_STATISTICS_CUH
#define IG_FWD_COMMON_STATISTICS_CUH

#include "core/attention/sequence.cuh"
#include "core/attention/softmax.cuh"
#include "core/device/element.cuh"
#include "fwd/common/params.h"

namespace ig::forward {

/* Does nothing if the tensor is absent. `first_row` is not negative. */
IG_DEVICE void store_statistic(const ig_tensor &tensor, const Rows &rows, int head, int first_row,
                               const float (&values)[2]) {
  const int lane = lane_index();
  const int half = lane % 4;
  const int row = first_row + row_in_warp(lane, half);
  if (tensor.ndim == 0 || half >= 2 || row >= rows.count) return;
  static_cast<float *>(tensor.data)[statistic_offset(tensor, rows, head, row)] =
      half == 0 ? values[0] : values[1];
}

/* By a warp. The merge passes over a split's rows that saw no key, so their O need not be stored.
 */
IG_DEVICE bool needs_o(const ig_key_splits &splits, const RowTotals &totals) {
  return splits.count == 1 || ptx::any(totals.sum[0] != 0 || totals.sum[1] != 0);
}

/* One lane stores one of its two rows. */
IG_DEVICE void store_statistics(const ig_forward_statistics &tensors, const Rows &rows, int head,
                                int row, const RowTotals &totals, int half) {
  const auto store = [&](const ig_tensor &tensor, float value) {
    if (tensor.ndim == 0) return;
    static_cast<float *>(tensor.data)[statistic_offset(tensor, rows, head, row)] = value;
  };
  store(tensors.lse, totals.lse[half].high);
  store(tensors.lse_low, totals.lse[half].low);
  store(tensors.max_logit, totals.max_logit[half]);
  store(tensors.shift, totals.shift[half]);
  store(tensors.sum, totals.sum[half]);
}

/* An odd dim's last store reaches into the padding of a staged row. */
template <int kCount>
IG_DEVICE void store_wide(const ig_tensor &o, const Rows &rows, int head, int first_row,
                          int first_column, const float (&values)[kCount]) {
  const int lane = lane_index();
  const int column = first_column + lane % 4 * 2;
  const int left = static_cast<int>(o.shape[IG_AXIS_DIM]) - column;
  IG_UNROLL for (int half = 0; half < 2; half++) {
    const int row = first_row + row_in_warp(lane, half);
    if (row >= rows.count || left <= 0) continue;
    float *start = static_cast<float *>(o.data) + row_offset(o, rows, head, row) + column;
    IG_UNROLL for (int i = 2 * half; i < kCount; i += 4) {
      const int across = i / 4 * 8;
      if (across >= left) continue;
      *reinterpret_cast<Vector<float, 2> *>(start + across) = {{values[i], values[i + 1]}};
    }
  }
}

}  // namespace ig::forward
#endif
