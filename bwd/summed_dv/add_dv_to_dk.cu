/* Writes dK + dV from their staged rows, plus the old row with `accumulate`, rounded once. A warp
 * takes one key of one head. */
#include "bwd/summed_dv/summed_dv.h"
#include "core/attention/row_blocks.cuh"
#include "core/device/element.cuh"

namespace ig {
namespace {

IG_DEVICE void add_dv_to_dk(const ig_summed_dv_params &params) {
  const int64_t *shape = params.sum.shape;
  follow_previous_kernel();
  for_warp_units(
      shape[IG_AXIS_BATCH] * shape[IG_AXIS_ROW] * shape[IG_AXIS_HEAD], [&](int64_t unit) {
        const int64_t row = unit / shape[IG_AXIS_HEAD];
        const auto offset = [&](const ig_tensor &tensor, int column) {
          return row_offset(tensor, {static_cast<int>(row / shape[IG_AXIS_ROW]), 0, 0},
                            static_cast<int>(unit % shape[IG_AXIS_HEAD]),
                            static_cast<int>(row % shape[IG_AXIS_ROW])) +
                 column * tensor.strides[IG_AXIS_DIM];
        };
        for (int column = lane_index(); column < shape[IG_AXIS_DIM]; column += kWarpSize) {
          float sum = 0;
          IG_UNROLL for (const ig_tensor &staged : params.staged) {
            if (column >= staged.shape[IG_AXIS_DIM]) continue;
            sum += static_cast<const float *>(staged.data)[offset(staged, column)];
          }
          store_or_add(params.sum, offset(params.sum, column), sum, params.accumulate != 0);
        }
      });
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_add_dv_to_dk, ig_summed_dv_params, IG_ROW_KERNEL_THREADS, 1, 0, ig::add_dv_to_dk);
