/* Folds the parts of the forward's key splits.
 * Math:  that of core/attention/segments.cuh, so the bits are those of a forward without splits.
 * Warps: a warp takes 128 columns of one row of one head, and a lane four of them.
 * Order: splits ascend, in f32. */
#include "core/attention/segments.cuh"
#include "fwd/common/statistics.cuh"
#include "fwd/merge/merge_splits.h"

namespace ig::forward {
namespace {

constexpr int kWarps = IG_MERGE_SPLITS_THREADS / kWarpSize;
constexpr int kSplitsAtOnce = 12; /* whose loads are in flight together */

/* `index` is that of the row's first part. */
IG_DEVICE RowSums fold_parts(const ig_merge_splits_params &params, int64_t index, int count,
                             int column, Quad &values) {
  const ig_key_splits &splits = params.splits;
  RowSums sums = RowSums::of_no_key();
  IG_NO_UNROLL for (int first = 0; first < count; first += kSplitsAtOnce) {
    Quad own[kSplitsAtOnce];
    ig_segment_sums own_sums[kSplitsAtOnce];
    IG_UNROLL for (int i = 0; i < kSplitsAtOnce; i++) {
      const int64_t at = index + int64_t{lesser(first + i, count - 1)} * params.geometry.heads_q;
      own[i] = *reinterpret_cast<const Quad *>(splits.values + at * splits.width + column);
      own_sums[i] = splits.sums[at];
    }
    IG_UNROLL for (int i = 0; i < kSplitsAtOnce; i++) {
      if (first + i >= count) continue;
      const Fold fold = Fold::of(sums, {own_sums[i].shift, own_sums[i].sum, own_sums[i].max_logit});
      sums = fold.sums;
      IG_UNROLL for (int at = 0; at < 4; at++) values.at[at] =
          fold.join(values.at[at], own[i].at[at]);
    }
  }
  return sums;
}

IG_DEVICE void merge_row(const ig_merge_splits_params &params, int sequence_index, HeadRow own,
                         int column) {
  const ig_forward_outputs &outputs = params.outputs;
  const ig_tensor &o = outputs.o;
  const Sequence sequence = Sequence::find(params.geometry, sequence_index);
  const Parts parts = parts_of(params.splits, params.geometry, sequence);
  if (!parts.is_split() || own.row >= sequence.q.count || column >= params.splits.width) return;
  Quad values = {};
  RowTotals totals = {};
  totals.set(0, fold_parts(params, parts.index(params.geometry, own.head, own.row), parts.count,
                           column, values));
  if (outputs.sink.ndim != 0) totals.add_sink(0, load_sink(outputs.sink, own.head));
  totals.inverse[0] *= params.keep_scale;
  if (column == 0)
    store_statistics(outputs, sequence.q, own, totals.lse[0], totals.sums[0].max_logit);
  const int64_t start = row_offset(o, sequence.q, own.head, own.row);
  IG_UNROLL for (int i = 0; i < 4; i++) {
    if (column + i >= o.shape[IG_AXIS_DIM]) break;
    store_element(o, start + (column + i) * o.strides[IG_AXIS_DIM], totals.output(0, values.at[i]));
  }
}

IG_DEVICE void merge_splits(const ig_merge_splits_params &params) {
  const ig_key_splits &splits = params.splits;
  const ig_geometry &geometry = params.geometry;
  const uint32_t chunks = tiles_for(splits.width, IG_MERGE_SPLITS_COLUMNS);
  const uint32_t each = geometry.heads_q * chunks;
  follow_previous_kernel();
  const uint32_t rows =
      splits.rows != nullptr ? *splits.row_count : geometry.sequences * geometry.max_q;
  IG_NO_UNROLL for (uint32_t unit = ptx::block_index() * kWarps + warp_index(); unit < rows * each;
                    unit += ptx::block_count() * kWarps) {
    const auto index = static_cast<int>(unit / each);
    const ig_split_row row = splits.rows != nullptr
                                 ? splits.rows[index]
                                 : ig_split_row{index / geometry.max_q, index % geometry.max_q};
    merge_row(params, row.sequence, {static_cast<int>(unit % each / chunks), row.row},
              static_cast<int>(unit % chunks) * IG_MERGE_SPLITS_COLUMNS + 4 * lane_index());
  }
}

}  // namespace
}  // namespace ig::forward

IG_KERNEL(ig_merge_splits_kernel, ig_merge_splits_params, IG_MERGE_SPLITS_THREADS, 4, 0,
          ig::forward::merge_splits);
