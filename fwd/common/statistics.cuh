/* Stores the forward's row statistics, such as LSE, straight from registers. */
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

}  // namespace ig::forward
#endif
