/* ConvertDQ, the backward's last stage, for any gradient that DqDkDv does not finish itself.
 * Math:  output = scale * sum, plus the old output with `accumulate`, rounded once.
 * Warps: a warp takes 16 rows of one head, and its lanes take neighbouring columns. */
#include "bwd/sm90/accumulators.cuh"
#include "core/attention/row_blocks.cuh"
#include "core/attention/visible_tiles.cuh"
#include "core/device/element.cuh"

namespace ig {
namespace {

constexpr int kRowsAtOnce = 8;

IG_DEVICE void convert_rows(const ig_convert_dq_params &params, const Sequence &sequence, int head,
                            int first_row) {
  const ig_geometry &geometry = params.geometry;
  const ig_tensor &output = params.output;
  const bool of_keys = params.side == IG_KEYS;
  const Rows rows = of_keys ? sequence.k : sequence.q;
  const auto in_workspace =
      AccumulatorRows::of(rows, longest_of(geometry, params.side), sequence.index);
  const int count = rows.count - first_row;
  if (count <= 0) return;
  const bool summed =
      of_keys || sees_keys(geometry, params.table, sequence, head, first_row, params.tile_rows);
  if (!summed && params.accumulate != 0) return;
  IG_NO_UNROLL for (int at = lane_index(); at < output.shape[IG_AXIS_DIM]; at += kWarpSize) {
    const int64_t source =
        in_workspace.value_offset(params.accumulator, head, at / IG_SLAB, first_row);
    const int width = slab_width(params.accumulator, at / IG_SLAB);
    const int64_t target =
        row_offset(output, rows, head, first_row) + at * output.strides[IG_AXIS_DIM];
    float values[kRowsAtOnce] = {};
    IG_UNROLL for (int row = 0; row < kRowsAtOnce; row++) {
      if (summed && row < count) {
        const int place = accumulator_column(row, at) & (width - 1);
        values[row] = params.accumulator.values[source + (row * width + place)];
      }
    }
    /* A sum of zeros must act like no sum at all, so it leaves even a -0 in place. */
    bool stored[kRowsAtOnce];
    IG_UNROLL for (int row = 0; row < kRowsAtOnce; row++) {
      values[row] *= params.accumulator.scale;
      stored[row] = row < count && (params.accumulate == 0 || values[row] != 0);
      if (row < count && params.accumulate != 0) {
        values[row] += load_element(output, target + row * output.strides[IG_AXIS_ROW]);
      }
    }
    IG_UNROLL for (int row = 0; row < kRowsAtOnce; row++) {
      if (stored[row]) {
        store_element(output, target + row * output.strides[IG_AXIS_ROW], values[row]);
      }
    }
  }
}

IG_DEVICE void convert_dq(const ig_convert_dq_params &params) {
  follow_previous_kernel();
  for_row_blocks(params.geometry, params.side, params.blocks, [&](const RowBlockPlace &place) {
    IG_NO_UNROLL for (int row = 0; row < IG_WARP_ROWS && place.used; row += kRowsAtOnce) {
      convert_rows(params, place.sequence, place.head, place.first_row + row);
    }
  });
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_convert_dq, ig_convert_dq_params, IG_ROW_KERNEL_THREADS, 1, 0, ig::convert_dq);
