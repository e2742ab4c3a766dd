/* Stores the forward's row statistics, such as LSE, straight from registers. */
#ifndef IG_FWD_COMMON_STATISTICS_CUH
#define IG_FWD_COMMON_STATISTICS_CUH

#include "core/attention/key_splits.cuh"
#include "core/attention/softmax.cuh"
#include "core/device/element.cuh"
#include "fwd/common/params.h"

namespace ig::forward {

/* By one lane. */
IG_DEVICE void store_statistics(const ig_forward_outputs &outputs, const Rows &rows, HeadRow own,
                                Lse lse, float max_logit) {
  const auto store = [&](const ig_tensor &tensor, float value) {
    if (tensor.ndim == 0) return;
    static_cast<float *>(tensor.data)[statistic_offset(tensor, rows, own.head, own.row)] = value;
  };
  store(outputs.lse, lse.high);
  if (outputs.lse_low.ndim + outputs.max_logit.ndim == 0) return;
  store(outputs.lse_low, lse.low);
  store(outputs.max_logit, max_logit);
}

IG_DEVICE void store_part_sums(const ig_key_splits &splits, int64_t index, RowSums sums) {
  splits.sums[index] = {sums.shift, sums.sum, sums.max_logit};
}

/* Stores what a segment gave one of a lane's two rows, for the merge. The values are the
 * accumulator's from `first_column` on. */
template <int kCount>
IG_DEVICE void store_part(const ig_key_splits &splits, int64_t index, RowSums sums,
                          int first_column, int half, const float (&values)[kCount]) {
  const int column = first_column + lane_index() % 4 * 2;
  if (column == 0) store_part_sums(splits, index, sums);
  store_f32_row(splits.values + index * splits.width + column, splits.width - column, half, values);
}

}  // namespace ig::forward
#endif
