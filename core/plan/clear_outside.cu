/* Writes the rows of outputs that no sequence uses. A warp takes 32 rows of one head. */
#include "core/attention/row_blocks.cuh"
#include "core/device/element.cuh"
#include "core/plan/sequences.h"

namespace ig {
namespace {

IG_DEVICE void clear_rows(const ig_cleared &output, bool in_vectors, int64_t start, uint32_t rows) {
  const ig_tensor &tensor = output.tensor;
  IG_HANDLES(IG_F32_F16_BF16);
  const int bytes = tensor.dtype == IG_F32 ? 4 : 2;
  const int step = in_vectors ? 16 / bytes : 1;
  const auto steps = static_cast<int>(tensor.shape[IG_AXIS_DIM]) / step;
  for (int i = lane_index(); i < kWarpSize * steps; i += kWarpSize) {
    const int row = i / steps;
    if ((rows >> row & 1U) == 0) continue;
    const int64_t offset = start + row * tensor.strides[IG_AXIS_ROW] +
                           tensor.strides[IG_AXIS_DIM] * (i - row * steps) * step;
    if (in_vectors) {
      *reinterpret_cast<Vector<uint32_t, 4> *>(static_cast<char *>(tensor.data) +
                                               offset * bytes) = {};
    } else {
      store_element(tensor, offset, output.value);
    }
  }
}

IG_DEVICE void clear_outside(const ig_clear_outside_params &params) {
  follow_previous_kernel();
  IG_NO_UNROLL for (int i = 0; i < params.count; i++) {
    const ig_cleared &output = params.outputs[i];
    const int64_t *shape = output.tensor.shape;
    const int64_t blocks = (shape[IG_AXIS_ROW] + kWarpSize - 1) / kWarpSize;
    for_warp_units(shape[IG_AXIS_BATCH] * blocks * shape[IG_AXIS_HEAD], [&](int64_t unit) {
      const int64_t block = unit / shape[IG_AXIS_HEAD];
      const Rows place = {static_cast<int>(block / blocks),
                          static_cast<int>(block % blocks) * kWarpSize, 0};
      const int row = place.start + lane_index();
      const uint32_t unused = ptx::ballot(row < shape[IG_AXIS_ROW] &&
                                          !is_used(params.geometry, output.side, place.batch, row));
      if (unused == 0) return;
      const auto head = static_cast<int>(unit % shape[IG_AXIS_HEAD]);
      clear_rows(output, params.in_vectors[i] != 0, row_offset(output.tensor, place, head, 0),
                 unused);
    });
  }
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_clear_outside_rows, ig_clear_outside_params, IG_ROW_KERNEL_THREADS, 1, 0,
          ig::clear_outside);
