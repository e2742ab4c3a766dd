/* Lets a small call be one launch: every block of the forward checks the lengths for itself, and
 * the blocks share out the rows that no sequence uses. */
#ifndef IG_FWD_COMMON_INLINE_CHECK_CUH
#define IG_FWD_COMMON_INLINE_CHECK_CUH

#include "core/attention/lengths_check.cuh"
#include "fwd/common/statistics.cuh"

namespace ig::forward {

/* By a warp. */
IG_DEVICE void clear_row(const ig_forward_outputs &outputs, const Rows &row) {
  const ig_tensor &o = outputs.o;
  IG_NO_UNROLL for (int head = 0; head < o.shape[IG_AXIS_HEAD]; head++) {
    if (lane_index() == 0) store_statistics(outputs, row, {head, 0}, {-kInfinity, 0}, -kInfinity);
    const int64_t start = row_offset(o, row, head, 0);
    IG_NO_UNROLL for (int column = lane_index(); column < o.shape[IG_AXIS_DIM];
                      column += kWarpSize) {
      store_element(o, start + column * o.strides[IG_AXIS_DIM], 0);
    }
  }
}

/* By a whole block of kThreads, before it uses its shared memory. */
template <int kThreads>
IG_DEVICE void check_inline(const ig_inline_check &check, const ig_geometry &geometry,
                            const ig_forward_outputs &outputs) {
  if (check.is_due == 0) return;
  constexpr int kWarps = kThreads / kWarpSize;
  auto &scratch = ptx::shared_memory<LengthsCheck<kThreads>>();
  ptx::wait_previous_kernel();
  scratch.write_table(check.lengths, geometry, scratch.count_sound(check.lengths, geometry));
  const int rows = geometry.rows[IG_QUERIES];
  const int all = static_cast<int>(outputs.o.shape[IG_AXIS_BATCH]) * rows;
  IG_NO_UNROLL for (int unit = ptx::block_index() * kWarps + warp_index(); unit < all;
                    unit += ptx::block_count() * kWarps) {
    const Rows row = {unit / rows, unit % rows, 1};
    if (!is_used(geometry, IG_QUERIES, row.batch, row.start)) clear_row(outputs, row);
  }
}

}  // namespace ig::forward
#endif
