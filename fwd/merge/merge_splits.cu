/* Merges the forward's key splits.
 * Math:  split s weighs w = sum_s * exp(shift_s - largest shift); O = sum of w O_s / sum of w.
 * Warps: a warp takes 16 rows of one head, one by one, and a lane four columns of each 128.
 * Order: splits ascend, in f32. */
#include "core/attention/row_blocks.cuh"
#include "fwd/common/statistics.cuh"
#include "fwd/merge/key_splits.h"

namespace ig::forward {
namespace {

constexpr int kLaneColumns = 4;
constexpr int kSplitsAtOnce = 4;

class Row {
 public:
  IG_DEVICE Row(const ig_merge_splits_params &params, const Rows &rows, int head, int row)
      : params_(params), rows_(rows), head_(head), row_(row) {}

  IG_DEVICE void merge() const {
    const ig_tensor &o = params_.o;
    const auto columns = static_cast<int>(o.shape[IG_AXIS_DIM]);
    const int splits = count_used();
    const float shift = largest(params_.parts.shift);
    const float max_logit =
        params_.whole.max_logit.ndim != 0 ? largest(params_.parts.max_logit) : 0;
    IG_NO_UNROLL for (int first = lane_index() * kLaneColumns; first < columns;
                      first += kWarpSize * kLaneColumns) {
      float values[kLaneColumns] = {};
      RowTotals totals = {};
      const float sum = add_splits(splits, first, shift, values);
      totals.set(0, shift, sum);
      totals.max_logit[0] = max_logit;
      if (params_.whole.sink.ndim != 0) totals.add_sink(0, load_sink(params_.whole.sink, head_));
      if (first == 0) store_statistics(params_.whole, rows_, head_, row_, totals, 0);
      const int64_t start = row_offset(o, rows_, head_, row_);
      IG_UNROLL for (int i = 0; i < kLaneColumns; i++) {
        if (first + i >= columns) break;
        store_element(o, start + (first + i) * o.strides[IG_AXIS_DIM],
                      values[i] * totals.inverse[0]);
      }
    }
  }

 private:
  IG_DEVICE int head_of(int split) const { return split * params_.geometry.heads_q + head_; }

  IG_DEVICE float statistic(const ig_tensor &tensor, int split) const {
    return static_cast<const float *>(
        tensor.data)[statistic_offset(tensor, rows_, head_of(split), row_)];
  }

  /* By the whole warp: the largest of value(split). */
  template <typename Value>
  IG_DEVICE float largest_of(Value value) const {
    float top = -kInfinity;
    for (int split = lane_index(); split < params_.splits; split += kWarpSize) {
      top = ptx::max(top, value(split));
    }
    IG_UNROLL for (int lanes = 1; lanes < kWarpSize; lanes *= 2) {
      top = ptx::max(top, ptx::shuffle_xor(top, lanes));
    }
    return top;
  }

  IG_DEVICE float largest(const ig_tensor &tensor) const {
    return largest_of([&](int split) { return statistic(tensor, split); });
  }

  /* The splits up to the last that saw a key. */
  IG_DEVICE int count_used() const {
    return static_cast<int>(largest_of([&](int split) {
      return statistic(params_.parts.sum, split) != 0 ? static_cast<float>(split + 1) : 0.0F;
    }));
  }

  /* Returns the sum of the weights. A split that saw no key may have left its O unwritten. */
  IG_DEVICE float add_splits(int splits, int column, float top,
                             float (&values)[kLaneColumns]) const {
    const ig_tensor &parts = params_.part_o;
    float total = 0;
    IG_NO_UNROLL for (int first = 0; first < splits; first += kSplitsAtOnce) {
      Vector<float, kLaneColumns> part[kSplitsAtOnce];
      float weight[kSplitsAtOnce];
      bool counts[kSplitsAtOnce];
      IG_UNROLL for (int i = 0; i < kSplitsAtOnce; i++) {
        const int split = lesser(first + i, splits - 1);
        part[i] = *reinterpret_cast<const Vector<float, kLaneColumns> *>(
            static_cast<const float *>(parts.data) +
            row_offset(parts, rows_, head_of(split), row_) + column);
        const float sum = statistic(params_.parts.sum, split);
        weight[i] = sum * ptx::exp2((statistic(params_.parts.shift, split) - top) * kLog2E);
        counts[i] = first + i < splits && sum != 0;
      }
      IG_UNROLL for (int i = 0; i < kSplitsAtOnce; i++) {
        if (!counts[i]) continue;
        total += weight[i];
        IG_UNROLL for (int at = 0; at < kLaneColumns; at++) {
          values[at] = ptx::fma(weight[i], part[i].at[at], values[at]);
        }
      }
    }
    return total;
  }

  const ig_merge_splits_params &params_;
  const Rows &rows_;
  const int head_, row_;
};

IG_DEVICE void merge_splits(const ig_merge_splits_params &params) {
  follow_previous_kernel();
  for_row_blocks(params.geometry, IG_QUERIES, params.blocks, [&](const RowBlockPlace &place) {
    if (!place.used) return;
    const int end = lesser(place.first_row + IG_WARP_ROWS, place.sequence.q.count);
    IG_NO_UNROLL for (int row = place.first_row; row < end; row++) {
      Row(params, place.sequence.q, place.head, row).merge();
    }
  });
}

}  // namespace
}  // namespace ig::forward

IG_KERNEL(ig_merge_splits_kernel, ig_merge_splits_params, IG_ROW_KERNEL_THREADS, 1, 0,
          ig::forward::merge_splits);
