/* OGradDotO, the backward's first stage.
 * Math:  D = dot(dO, O) - d_lse for each row, stored beside its LSE. The 16 rows' part of the
 *        sink's gradient is the sum of -exp(sink - LSE) * D.
 * Warps: a warp takes 16 rows of one head, with eight lanes to a row.
 * Order: a lane adds its eight columns of each slab, ascending; lanes fold by xor 1, 2 and 4.
 * It also zeroes the counters of the ordered sums, and the rows of dQ that see no key, and marks
 * the rows whose LSE is large. */
#include "bwd/large_rows.cuh"
#include "bwd/scratch.cuh"
#include "core/element.cuh"

namespace ig {
namespace {

constexpr int kRowLanes = 8;
constexpr int kLaneColumns = IG_SLAB / kRowLanes;
constexpr int kLaneRows = IG_WARP_ROWS * kRowLanes / kWarpSize;

class RowBlock {
 public:
  IG_DEVICE RowBlock(const ig_ograd_dot_o_params &params, const Sequence &sequence, int head,
                     int first_row)
      : params_(params), sequence_(sequence), head_(head), first_row_(first_row) {}

  /* Returns the block's part of the sink's gradient. */
  IG_DEVICE float write_stats() const {
    const int turn = lane_index() % kLaneRows;
    const int row = row_of(turn);
    const float lse = row < sequence_.q.count ? statistic(params_.lse, row) : -kInfinity;
    float sums[kLaneRows] = {};
    if (params_.vectors == 0) {
      add_elements(sums);
    } else if (params_.d_o.dtype == IG_BF16) {
      add_vectors<Bf16>(sums);
    } else {
      add_vectors<F16>(sums);
    }
    float delta = 0;
    IG_UNROLL for (int i = 0; i < kLaneRows; i++) {
      IG_UNROLL for (int lanes = 1; lanes < kRowLanes; lanes *= 2) {
        sums[i] += ptx::shuffle_xor(sums[i], lanes);
      }
      if (i == turn) delta = sums[i];
    }
    const bool counts = lse != -kInfinity;
    if (counts && params_.d_lse.ndim != 0) delta -= statistic(params_.d_lse, row);
    const bool first_copy = lane_index() % kRowLanes < kLaneRows;
    const bool large = counts && is_large(lse);
    const bool has_low = params_.lse_low.ndim != 0;
    const float low = large && has_low ? statistic(params_.lse_low, row) : 0;
    if (row / 2 * 2 < sequence_.q.count) {
      ig_row_stats *stats = stats_of(params_.stats, params_.geometry, sequence_, head_, row);
      if (first_copy && large) {
        stats->lse[row % 2] = backward::kLargeMark;
        backward::large_lses_of(params_.stats, stats)[row % 2] = {lse, low};
        ptx::atomic_or(&params_.stats.large_flags[ptx::block_index()], 1);
      } else if (first_copy) {
        /* Adding 0 turns a -0, which would be the mark, into 0. */
        stats->lse[row % 2] = counts ? ptx::fma(lse, params_.lse_factor, 0) : kInfinity;
      } else {
        stats->delta[row % 2] = counts ? delta : 0;
      }
    }
    if (params_.sink.ndim == 0) return 0;
    const float sink = load_sink(params_.sink, head_);
    /* A large row without a low part gets its term along with its LSE, from the next kernel. */
    const bool adds = counts && first_copy && (has_low || !large);
    return warp_sum(adds ? backward::sink_term(sink, {lse, low}, delta) : 0.0F);
  }

  IG_DEVICE void zero_dq() const {
    const ig_tensor &dq = params_.dq;
    const int end = lesser(first_row_ + IG_WARP_ROWS, sequence_.q.count);
    IG_NO_UNROLL for (int row = first_row_; row < end; row++) {
      const int64_t start = row_offset(dq, sequence_.q, head_, row);
      IG_NO_UNROLL for (int at = lane_index(); at < dq.shape[IG_AXIS_DIM]; at += kWarpSize) {
        store_element(dq, start + at * dq.strides[IG_AXIS_DIM], 0);
      }
    }
  }

 private:
  IG_DEVICE int row_of(int turn) const {
    return first_row_ + turn * (kWarpSize / kRowLanes) + lane_index() / kRowLanes;
  }

  IG_DEVICE float statistic(const ig_tensor &tensor, int row) const {
    return static_cast<const float *>(
        tensor.data)[statistic_offset(tensor, sequence_.q, head_, row)];
  }

  IG_DEVICE int dim() const { return static_cast<int>(params_.o.shape[IG_AXIS_DIM]); }
  static IG_DEVICE int first_column() { return lane_index() % kRowLanes * kLaneColumns; }

  template <typename Element>
  IG_DEVICE void load_vectors(const ig_tensor &tensor, int column,
                              Vector<uint32_t, 4> (&words)[kLaneRows]) const {
    IG_UNROLL for (int i = 0; i < kLaneRows; i++) {
      const int row = lesser(row_of(i), sequence_.q.count - 1);
      words[i] = *reinterpret_cast<const Vector<uint32_t, 4> *>(
          static_cast<const Element *>(tensor.data) + row_offset(tensor, sequence_.q, head_, row) +
          column);
    }
  }

  template <typename Element>
  IG_DEVICE void add_vectors(float (&sums)[kLaneRows]) const {
    IG_NO_UNROLL for (int column = first_column(); column < dim(); column += IG_SLAB) {
      Vector<uint32_t, 4> o[kLaneRows];
      Vector<uint32_t, 4> d_o[kLaneRows];
      load_vectors<Element>(params_.o, column, o);
      load_vectors<Element>(params_.d_o, column, d_o);
      IG_UNROLL for (int i = 0; i < kLaneRows; i++) {
        IG_UNROLL for (int at = 0; at < kLaneColumns; at++) {
          sums[i] = ptx::fma(unpack<Element>(o[i].at[at / 2], at % 2),
                             unpack<Element>(d_o[i].at[at / 2], at % 2), sums[i]);
        }
      }
    }
  }

  IG_DEVICE void add_elements(float (&sums)[kLaneRows]) const {
    const ig_tensor &o = params_.o;
    const ig_tensor &d_o = params_.d_o;
    IG_UNROLL for (int i = 0; i < kLaneRows; i++) {
      if (row_of(i) >= sequence_.q.count) continue;
      const int64_t o_row = row_offset(o, sequence_.q, head_, row_of(i));
      const int64_t d_o_row = row_offset(d_o, sequence_.q, head_, row_of(i));
      IG_NO_UNROLL for (int column = first_column(); column < dim(); column += IG_SLAB) {
        for (int at = column; at < lesser(column + kLaneColumns, dim()); at++) {
          sums[i] = ptx::fma(load_element(o, o_row + at * o.strides[IG_AXIS_DIM]),
                             load_element(d_o, d_o_row + at * d_o.strides[IG_AXIS_DIM]), sums[i]);
        }
      }
    }
  }

  const ig_ograd_dot_o_params &params_;
  const Sequence &sequence_;
  const int head_, first_row_;
};

IG_DEVICE void ograd_dot_o(const ig_ograd_dot_o_params &params) {
  follow_previous_kernel();
  if (ptx::thread_index() == 0) params.stats.large_flags[ptx::block_index()] = 0;
  ptx::sync_block();
  const int64_t threads = int64_t{ptx::block_count()} * IG_ROW_KERNEL_THREADS;
  for (int64_t i = ptx::block_index() * IG_ROW_KERNEL_THREADS + ptx::thread_index();
       i < params.counter_count; i += threads) {
    params.counters[i] = 0;
  }
  const int64_t blocks = params.blocks;
  for_row_blocks(params.geometry, IG_QUERIES, blocks, [&](const RowBlockPlace &place) {
    float sink_part = 0;
    if (place.used) {
      const RowBlock block(params, place.sequence, place.head, place.first_row);
      sink_part = block.write_stats();
      if (params.dq.ndim != 0 && !has_splits(params.geometry, params.table, place.sequence,
                                             place.head, place.first_row, params.tile_rows)) {
        block.zero_dq();
      }
    }
    if (params.sink.ndim != 0 && lane_index() == 0) {
      params.sink_parts[place.head * blocks + place.block] = sink_part;
    }
  });
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_ograd_dot_o_kernel, ig_ograd_dot_o_params, IG_ROW_KERNEL_THREADS, 1, 0,
          ig::ograd_dot_o);
