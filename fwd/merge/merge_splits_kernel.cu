/* Folds the parts of the forward's key splits.
 * Math:  that of core/attention/segments.cuh, so the bits are those of a forward without splits.
 * Warps: a warp takes some columns of one row of one head: for each lane, kVectors of kWidth. A
 * lane also finds the factors of one part. Order: splits ascend, in f32. */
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

IG_DEVICE void store_values(const ig_tensor &o, int64_t start, int column,
                            Vector<float, 1> values) {
  store_element(o, start + column, values.at[0]);
}

/* The host has staged an O whose rows are not whole vectors, and such a copy has padding. */
IG_DEVICE void store_values(const ig_tensor &o, int64_t start, int column, Quad values) {
  IG_HANDLES(IG_F32_F16_BF16);
  const float(&at)[4] = values.at;
  if (o.dtype == IG_F32) {
    auto *pairs =
        reinterpret_cast<Vector<float, 2> *>(static_cast<float *>(o.data) + start + column);
    pairs[0] = {{at[0], at[1]}};
    if (column + 2 < o.shape[IG_AXIS_DIM]) pairs[1] = {{at[2], at[3]}};
    return;
  }
  const auto pack = [&](int i) {
    return o.dtype == IG_BF16 ? ptx::pack<Bf16>(at[i], at[i + 1])
                              : ptx::pack<F16>(at[i], at[i + 1]);
  };
  *reinterpret_cast<Vector<uint32_t, 2> *>(static_cast<uint16_t *>(o.data) + start +
                                           column) = {{pack(0), pack(2)}};
}

/* The loads of kAtOnce parts are in flight together. */
template <int kWidth, int kVectors, int kAtOnce>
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
  static constexpr int kApart = kWidth * kWarpSize; /* a lane's vectors */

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
    Values parts[kAtOnce][kVectors] = {};
    const float *part = splits.values + index * splits.width + column_;
    IG_UNROLL for (int i = 0; i < kAtOnce; i++, part += int64_t{heads} * splits.width) {
      if (i % 8 == 0 && i >= count) break;
      IG_UNROLL for (int vector = 0; vector < kVectors; vector++) {
        if (i >= count || column_ + vector * kApart >= splits.width) continue;
        parts[i][vector] = *reinterpret_cast<const Values *>(part + int64_t{vector} * kApart);
      }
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
      IG_UNROLL for (int at = 0; at < kVectors * kWidth; at++) {
        float &value = values_[at / kWidth].at[at % kWidth];
        value = next.join(value, parts[i][at / kWidth].at[at % kWidth]);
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
    IG_UNROLL for (int vector = 0; vector < kVectors; vector++) {
      const int column = column_ + vector * kApart;
      if (column >= o.shape[IG_AXIS_DIM]) break;
      Values values = values_[vector];
      IG_UNROLL for (float &value : values.at) value = totals.output(0, value);
      store_values(o, start, column, values);
    }
    if (column_ == 0) store_statistics(outputs, rows, own, totals.lse[0], sums_.max_logit);
    ptx::sync_warp();
  }

  const ig_merge_splits_params &params_;
  const int column_;
  RowSums sums_ = RowSums::of_no_key();
  Values values_[kVectors] = {};
};

/* Without lengths, it finds its first row while the forward still runs. */
template <int kWidth, int kVectors, int kAtOnce>
IG_DEVICE void merge_splits(const ig_merge_splits_params &params) {
  const ig_key_splits &splits = params.splits;
  const ig_geometry &geometry = params.geometry;
  constexpr int kColumns = kWidth * kVectors * kWarpSize;
  const uint32_t chunks = tiles_for(splits.width, kColumns);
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
    const int column = static_cast<int>(unit % chunks) * kColumns + lane_index() * kWidth;
    RowMerge<kWidth, kVectors, kAtOnce>(params, column)
        .run(row.sequence, {static_cast<int>(unit % each / chunks), row.row});
  }
  ptx::wait_previous_kernel(); /* so that the next kernel follows the forward too */
}

}  // namespace
}  // namespace ig::forward

IG_KERNEL(ig_merge_whole_rows, ig_merge_splits_params, IG_MERGE_SPLITS_THREADS,
          IG_MERGE_SPLITS_BLOCKS, 0,
          ig::forward::merge_splits<4, IG_MAX_DIM_V / 4 / ig::kWarpSize, 4>);
IG_KERNEL(ig_merge_columns, ig_merge_splits_params, IG_MERGE_SPLITS_THREADS, IG_MERGE_SPLITS_BLOCKS,
          0, ig::forward::merge_splits<1, 1, ig::kWarpSize>);
