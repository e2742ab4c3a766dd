/* Folds the parts of the forward's key splits.
 * Math:  that of core/attention/segments.cuh, so the bits are those of a forward without splits.
 * Warps: a warp takes kWidth columns for each lane, of one row of one head. A lane also finds the
 *        factors of one part.
 * Order: splits ascend, in f32. */
#include "core/attention/segments.cuh"
#include "fwd/common/statistics.cuh"
#include "fwd/merge/merge_splits.h"

namespace ig::forward {
namespace {

constexpr int kWarps = IG_MERGE_SPLITS_THREADS / kWarpSize;

/* The largest value of this lane and those before it, among the first kLanes. */
template <int kLanes>
IG_DEVICE float running_max(float value, int lane) {
  IG_UNROLL for (int back = 1; back < kLanes; back *= 2) {
    value = ptx::max(value, ptx::shuffle(value, greater(lane - back, 0)));
  }
  return value;
}

/* The loads of kAtOnce parts are in flight together. */
template <int kWidth, int kAtOnce>
class RowMerge {
 public:
  IG_DEVICE RowMerge(const ig_merge_splits_params &params, int column)
      : params_(params), column_(column) {}

  IG_DEVICE void run(int sequence_index, HeadRow own) {
    const ig_geometry &geometry = params_.geometry;
    const Sequence sequence = Sequence::find(geometry, sequence_index);
    const Parts parts = parts_of(params_.splits, geometry, sequence);
    if (!parts.is_split() || own.row >= sequence.q.count) return;
    const int64_t index = parts.index(geometry, own.head, own.row);
    const int64_t start = row_offset(params_.outputs.o, sequence.q, own.head, own.row);
    ptx::wait_previous_kernel();
    IG_NO_UNROLL for (int first = 0; first < parts.count; first += kAtOnce) {
      add(index + int64_t{first} * geometry.heads_q, parts.count - first);
    }
    store(sequence.q, own, start);
  }

 private:
  using Values = Vector<float, kWidth>;

  /* Folds in the first kAtOnce of `count` parts. Those that it lacks count as having no key. */
  IG_DEVICE void add(int64_t index, int count) {
    const ig_key_splits &splits = params_.splits;
    const int heads = params_.geometry.heads_q;
    const int lane = lane_index();
    RowSums own = RowSums::of_no_key();
    if (lane < lesser(count, kAtOnce)) {
      const ig_segment_sums sums = splits.sums[index + int64_t{lane} * heads];
      own = {sums.shift, sums.sum, sums.max_logit};
    }
    Values parts[kAtOnce] = {};
    const float *part =
        splits.values + index * splits.width + lesser(column_, splits.width - kWidth);
    IG_UNROLL for (int i = 0; i < kAtOnce; i++, part += int64_t{heads} * splits.width) {
      if (i % 8 == 0 && i >= count) break;
      if (i < count) parts[i] = *reinterpret_cast<const Values *>(part);
    }
    const float shift = ptx::max(running_max<kAtOnce>(own.shift, lane), sums_.shift);
    const float before = ptx::shuffle(shift, greater(lane - 1, 0));
    const Fold fold = Fold::of({lane == 0 ? sums_.shift : before, 0, 0}, own);
    sums_.shift = ptx::shuffle(shift, kAtOnce - 1);
    sums_.max_logit = ptx::max(
        sums_.max_logit, ptx::shuffle(running_max<kAtOnce>(own.max_logit, lane), kAtOnce - 1));
    IG_UNROLL for (int i = 0; i < kAtOnce; i++) {
      if (i % 8 == 0 && i >= count) break;
      const Fold next = {
          {}, ptx::shuffle(fold.earlier_factor, i), ptx::shuffle(fold.own_factor, i)};
      sums_.sum = next.join(sums_.sum, ptx::shuffle(own.sum, i));
      IG_UNROLL for (int at = 0; at < kWidth; at++) {
        values_.at[at] = next.join(values_.at[at], parts[i].at[at]);
      }
    }
  }

  IG_DEVICE void store(const Rows &rows, HeadRow own, int64_t start) const {
    const ig_forward_outputs &outputs = params_.outputs;
    const ig_tensor &o = outputs.o;
    RowTotals totals = {};
    totals.set(0, sums_);
    if (outputs.sink.ndim != 0) totals.add_sink(0, load_sink(outputs.sink, own.head));
    totals.inverse[0] *= params_.keep_scale;
    IG_UNROLL for (int i = 0; i < kWidth; i++) {
      if (column_ + i >= o.shape[IG_AXIS_DIM]) break;
      store_element(o, start + (column_ + i) * o.strides[IG_AXIS_DIM],
                    totals.output(0, values_.at[i]));
    }
    if (column_ == 0) store_statistics(outputs, rows, own, totals.lse[0], sums_.max_logit);
    ptx::sync_warp();
  }

  const ig_merge_splits_params &params_;
  const int column_;
  RowSums sums_ = RowSums::of_no_key();
  Values values_ = {};
};

/* Without lengths, it finds its first row while the forward still runs. */
template <int kWidth, int kAtOnce>
IG_DEVICE void merge_splits(const ig_merge_splits_params &params) {
  const ig_key_splits &splits = params.splits;
  const ig_geometry &geometry = params.geometry;
  const uint32_t chunks = tiles_for(splits.width, kWidth * kWarpSize);
  const uint32_t each = geometry.heads_q * chunks;
  if (geometry.table != nullptr) follow_previous_kernel();
  const uint32_t rows =
      splits.rows != nullptr ? *splits.row_count : geometry.sequences * geometry.max_q;
  IG_NO_UNROLL for (uint32_t unit = ptx::block_index() * kWarps + warp_index(); unit < rows * each;
                    unit += ptx::block_count() * kWarps) {
    const auto index = static_cast<int>(unit / each);
    const ig_split_row row = splits.rows != nullptr
                                 ? splits.rows[index]
                                 : ig_split_row{index / geometry.max_q, index % geometry.max_q};
    const int column = (static_cast<int>(unit % chunks) * kWarpSize + lane_index()) * kWidth;
    RowMerge<kWidth, kAtOnce>(params, column)
        .run(row.sequence, {static_cast<int>(unit % each / chunks), row.row});
  }
  ptx::wait_previous_kernel(); /* so that the next kernel follows the forward too */
}

}  // namespace
}  // namespace ig::forward

IG_KERNEL(ig_merge_few_splits, ig_merge_splits_params, IG_MERGE_SPLITS_THREADS,
          IG_MERGE_SPLITS_BLOCKS, 0, ig::forward::merge_splits<IG_FEW_SPLITS_WIDTH, IG_FEW_SPLITS>);
IG_KERNEL(ig_merge_many_splits, ig_merge_splits_params, IG_MERGE_SPLITS_THREADS,
          IG_MERGE_SPLITS_BLOCKS, 0, ig::forward::merge_splits<1, ig::kWarpSize>);
