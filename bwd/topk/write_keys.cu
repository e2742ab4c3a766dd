/* Writes all rows of dK and dV in a wave's planes, from the sums of their shares. A warp takes one
 * key. */
#include "bwd/topk/gradient.cuh"
#include "core/attention/row_blocks.cuh"
#include "core/device/element.cuh"

namespace ig::topk {
namespace {

IG_DEVICE void write_keys(const ig_write_keys_params &params) {
  const ig_shares &shares = params.shares;
  const int64_t *shape = params.outputs[IG_SCORE_OPERAND].tensor.shape;
  const auto rows = static_cast<uint32_t>(shape[IG_AXIS_ROW]);
  const auto heads = static_cast<uint32_t>(shape[IG_AXIS_HEAD]);
  follow_previous_kernel();
  for_warp_units(int64_t{params.wave.planes} * rows, [&](int64_t unit) {
    const uint32_t plane = params.wave.first_plane + static_cast<uint32_t>(unit) / rows;
    const float *sums = shares.sums + unit * shares.width;
    IG_NO_UNROLL for (int operand = 0; operand < IG_OPERANDS; operand++) {
      const ig_attention_output &output = params.outputs[operand];
      const ig_tensor &tensor = output.tensor;
      const int64_t start = row_offset(tensor, {static_cast<int>(plane / heads), 0, 0},
                                       static_cast<int>(plane % heads),
                                       static_cast<int>(static_cast<uint32_t>(unit) % rows));
      for (int column = lane_index(); column < tensor.shape[IG_AXIS_DIM]; column += kWarpSize) {
        const int place = share_column(column);
        float value = ptx::fma(sums[operand * shares.dv_column + place], output.scale, 0);
        if (column < params.added_columns) value += sums[shares.dv_column + place];
        store_or_add(tensor, start + column * tensor.strides[IG_AXIS_DIM], value,
                     output.accumulate != 0);
      }
    }
  });
}

}  // namespace
}  // namespace ig::topk

IG_KERNEL(ig_write_keys, ig_write_keys_params, IG_ROW_KERNEL_THREADS, 1, 0, ig::topk::write_keys);
