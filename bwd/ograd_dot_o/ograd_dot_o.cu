/* OGradDotO, the backward's first stage.
 * Math:  D = dot(dO, O) - d_lse for each row, stored beside its LSE. The 16 rows' part of the
 *        sink's gradient is the sum of -exp(sink - LSE) * D.
 * Warps: a warp takes 16 rows of one head, with eight lanes to a row.
 * Order: a lane adds its eight columns of each slab, ascending; lanes fold by xor 1, 2 and 4.
 * It also zeroes the ticket counters and semaphores, and the rows of dQ that see no key, and marks
 * the rows whose LSE is large. It finds their low parts itself, since one more launch would cost
 * every call several microseconds. If the statistics are deferred, a block skips its items unless
 * they have a row of those two kinds. */
#include "bwd/ograd_dot_o/large_lse.cuh"
#include "core/device/element.cuh"

namespace ig {
namespace {

constexpr int kRowLanes = 8;
constexpr int kLaneColumns = IG_SLAB / kRowLanes;
constexpr int kScannedRows = 8;
constexpr int kLaneRows = IG_WARP_ROWS * kRowLanes / kWarpSize;

template <typename Element>
struct Memory {
  typename portable::LargeLse<Element>::Memory large_lse;
  uint32_t has_marked, has_rare_rows;
};

/* Whether this block has marked a row. */
template <typename Element>
IG_DEVICE uint32_t &has_marked() {
  return ptx::shared_memory<Memory<Element>>().has_marked;
}

IG_DEVICE const ig_tensor &d_o_of(const ig_ograd_dot_o_params &params) {
  return params.inputs.operands[IG_QUERIES][IG_VALUE_OPERAND];
}

class RowBlock {
 public:
  IG_DEVICE RowBlock(const ig_ograd_dot_o_params &params, const Sequence &sequence, int head,
                     int first_row)
      : params_(params), sequence_(sequence), head_(head), first_row_(first_row) {}

  /* Returns the block's part of the sink's gradient. */
  template <typename Element>
  IG_DEVICE float write_stats() const {
    const int pass = lane_index() % kLaneRows;
    const int row = row_of(pass);
    const float lse = row < sequence_.q.count ? statistic(params_.lse, row) : -kInfinity;
    float sums[kLaneRows] = {};
    if (std::is_same_v<Element, float> || params_.o.dtype == IG_F32) {
      add_elements<float, Element>(sums);
    } else if constexpr (!std::is_same_v<Element, float>) {
      if (params_.vectors == 0) {
        add_elements<Element, Element>(sums);
      } else {
        add_vectors<Element>(sums);
      }
    }
    float delta = 0;
    IG_UNROLL for (int i = 0; i < kLaneRows; i++) {
      IG_UNROLL for (int lanes = 1; lanes < kRowLanes; lanes *= 2) {
        sums[i] += ptx::shuffle_xor(sums[i], lanes);
      }
      if (i == pass) delta = sums[i];
    }
    const bool counts = lse != -kInfinity;
    if (counts && params_.d_lse.ndim != 0) delta -= statistic(params_.d_lse, row);
    const bool first_copy = lane_index() % kRowLanes < kLaneRows;
    const bool large = backward::needs_mark(lse);
    const bool has_low = params_.lse_low.ndim != 0;
    const float low = large && has_low ? statistic(params_.lse_low, row) : 0;
    if (row / 2 * 2 < sequence_.q.count) {
      ig_row_stats *stats =
          backward::stats_of(params_.stats, params_.inputs.geometry, sequence_, head_, row);
      if (first_copy && large) {
        stats->lse[row % 2] = backward::kLargeMark;
        backward::large_lses_of(params_.stats, stats)[row % 2] = {lse, low};
        has_marked<Element>() = 1;
      } else if (first_copy) {
        stats->lse[row % 2] = backward::unmarked(lse, params_.lse_factor);
      } else {
        stats->delta[row % 2] = counts ? delta : 0;
      }
    }
    if (params_.sink_parts == nullptr) return 0;
    const float sink = load_sink(params_.sink, head_);
    /* A large row without a low part gets its term along with its LSE, later. */
    const bool adds = counts && first_copy && (has_low || !large);
    return warp_sum(adds ? backward::sink_term(sink, {lse, low}, delta) : 0.0F);
  }

  IG_DEVICE void zero_dq() const {
    const ig_tensor &dq = params_.dq;
    const int end = lesser(first_row_ + IG_WARP_ROWS, sequence_.q.count);
    IG_NO_UNROLL for (int row = first_row_; row < end; row++) {
      const int64_t start = row_offset(dq, sequence_.q, head_, row);
      IG_NO_UNROLL for (int at = lane_index(); at < dq.shape[IG_AXIS_DIM]; at += kWarpSize) {
        store_element(dq, start + at * dq.strides[IG_AXIS_DIM], params_.dq_zero);
      }
    }
  }

 private:
  IG_DEVICE int row_of(int pass) const {
    return first_row_ + pass * (kWarpSize / kRowLanes) + lane_index() / kRowLanes;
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
      Vector<uint32_t, 4> d_o_words[kLaneRows];
      load_vectors<Element>(params_.o, column, o);
      load_vectors<Element>(d_o_of(params_), column, d_o_words);
      IG_UNROLL for (int i = 0; i < kLaneRows; i++) {
        IG_UNROLL for (int at = 0; at < kLaneColumns; at++) {
          sums[i] = ptx::fma(unpack<Element>(o[i].at[at / 2], at % 2),
                             unpack<Element>(d_o_words[i].at[at / 2], at % 2), sums[i]);
        }
      }
    }
  }

  /* For any strides. A lane's eight columns are loaded together, to wait for memory once. */
  template <typename Stored>
  IG_DEVICE void load_elements(const ig_tensor &tensor, int row, int column,
                               float (&values)[kLaneColumns]) const {
    const Stored *start =
        static_cast<const Stored *>(tensor.data) + row_offset(tensor, sequence_.q, head_, row);
    IG_UNROLL for (int at = 0; at < kLaneColumns; at++) {
      values[at] = column + at < dim()
                       ? ptx::to_float(start[(column + at) * tensor.strides[IG_AXIS_DIM]])
                       : 0;
    }
  }

  template <typename Output, typename Element>
  IG_DEVICE void add_elements(float (&sums)[kLaneRows]) const {
    IG_UNROLL for (int i = 0; i < kLaneRows; i++) {
      if (row_of(i) >= sequence_.q.count) continue;
      IG_NO_UNROLL for (int column = first_column(); column < dim(); column += IG_SLAB) {
        float o[kLaneColumns];
        float d_o_values[kLaneColumns];
        load_elements<Output>(params_.o, row_of(i), column, o);
        load_elements<Element>(d_o_of(params_), row_of(i), column, d_o_values);
        IG_UNROLL for (int at = 0; at < kLaneColumns; at++) {
          sums[i] = ptx::fma(o[at], d_o_values[at], sums[i]);
        }
      }
    }
  }

  const ig_ograd_dot_o_params &params_;
  const Sequence &sequence_;
  const int head_, first_row_;
};

/* A block's rows. Each of its warps takes 16 of them, in order. */
class Item {
 public:
  IG_DEVICE Item(const ig_ograd_dot_o_params &params, int64_t index)
      : params_(params),
        place_(find_row_block<IG_STATS_ITEM_ROWS>(params.inputs.geometry, IG_QUERIES,
                                                  params.head_sets, index)) {
    place_.head *= params.item_heads;
  }

  template <typename Element>
  IG_DEVICE void write_stats() const {
    const RowBlockPlace own = place_of(warp_index() * IG_WARP_ROWS);
    if (!own.used) return;
    const ig_geometry &geometry = params_.inputs.geometry;
    const RowBlock block(params_, own.sequence, own.head, own.first_row);
    const float sink_part = block.write_stats<Element>();
    if (params_.sink_parts != nullptr && lane_index() == 0) {
      *portable::sink_part_of(params_, own.sequence, own.head, own.first_row) = sink_part;
    }
    if (params_.dq.ndim != 0 &&
        !sees_keys(geometry, params_.inputs.tables[IG_QUERIES], own.sequence, own.head,
                   own.first_row, params_.tile_rows)) {
      block.zero_dq();
    }
  }

  /* Whether some of kScannedRows rows from `slot` on need a mark or see no key. */
  IG_DEVICE bool has_rare_rows(int slot) const {
    const RowBlockPlace own = place_of(slot);
    if (!own.used) return false;
    const ig_tensor &lse = params_.lse;
    bool found = !sees_keys(params_.inputs.geometry, {}, own.sequence, own.head, own.first_row,
                            params_.tile_rows);
    IG_UNROLL for (int i = 0; i < kScannedRows; i++) {
      const int row = lesser(own.first_row + i, own.sequence.q.count - 1);
      found |= backward::needs_mark(static_cast<const float *>(
          lse.data)[statistic_offset(lse, own.sequence.q, own.head, row)]);
    }
    return found;
  }

  template <typename Element>
  IG_DEVICE void find_large_lses() const {
    auto &memory = ptx::shared_memory<Memory<Element>>().large_lse;
    IG_NO_UNROLL for (int slot = 0; slot < IG_STATS_ITEM_ROWS; slot += head_rows()) {
      const RowBlockPlace own = place_of(slot);
      if (own.used) portable::LargeLse<Element>::run(params_, own, memory);
    }
  }

 private:
  /* item_heads is 1, 2 or 4. */
  IG_DEVICE int head_shift() const { return 6 - params_.item_heads / 2; }
  IG_DEVICE int head_rows() const { return 1 << head_shift(); }

  IG_DEVICE RowBlockPlace place_of(int slot) const {
    static_assert(IG_STATS_ITEM_ROWS == 1 << 6);
    RowBlockPlace own = place_;
    const int further = slot >> head_shift();
    own.used &= further < params_.inputs.geometry.heads_q - own.head;
    if (own.used) own.head += further;
    own.first_row += slot & (head_rows() - 1);
    own.used &= own.first_row < own.sequence.q.count;
    return own;
  }

  const ig_ograd_dot_o_params &params_;
  RowBlockPlace place_;
};

/* A block's items. It goes backwards, so that the first rows end up in L2. */
template <typename Visit>
IG_DEVICE void for_items(const ig_ograd_dot_o_params &params, Visit visit) {
  for (int64_t index = params.items - 1 - ptx::block_index(); index >= 0;
       index -= ptx::block_count()) {
    visit(Item(params, index));
  }
}

/* Of the same items. The block looks at many at once, to wait for memory seldom. */
IG_DEVICE bool has_rare_rows(const ig_ograd_dot_o_params &params, uint32_t &flag) {
  constexpr int kItemThreads = IG_STATS_ITEM_ROWS / kScannedRows;
  const int64_t blocks = ptx::block_count();
  const int thread = ptx::thread_index();
  IG_NO_UNROLL for (int64_t index =
                        params.items - 1 - ptx::block_index() - thread / kItemThreads * blocks;
                    index >= 0; index -= IG_PORTABLE_THREADS / kItemThreads * blocks) {
    if (Item(params, index).has_rare_rows(thread % kItemThreads * kScannedRows)) flag = 1;
  }
  ptx::sync_block();
  return flag != 0;
}

template <typename Element>
IG_DEVICE void ograd_dot_o(const ig_ograd_dot_o_params &params) {
  auto &memory = ptx::shared_memory<Memory<Element>>();
  if (ptx::thread_index() == 0) memory.has_marked = memory.has_rare_rows = 0;
  ptx::sync_block();
  follow_previous_kernel();
  const int64_t threads = int64_t{ptx::block_count()} * IG_PORTABLE_THREADS;
  for (int64_t i = ptx::block_index() * IG_PORTABLE_THREADS + ptx::thread_index();
       i < params.counter_count; i += threads) {
    params.counters[i] = 0;
  }
  if (params.defers == 0 || has_rare_rows(params, memory.has_rare_rows)) {
    for_items(params, [](const Item &item) { item.write_stats<Element>(); });
  }
  ptx::sync_block();
  const uint32_t marked = has_marked<Element>();
  if (ptx::thread_index() == 0) params.stats.large_flags[ptx::block_index()] = marked;
  if (marked == 0 || params.lse_low.ndim != 0) return;
  for_items(params, [](const Item &item) { item.find_large_lses<Element>(); });
}

}  // namespace
}  // namespace ig

#define IG_DEFINE(dtype, stem)                                                                  \
  IG_KERNEL(stem##_##dtype, ig_ograd_dot_o_params, IG_PORTABLE_THREADS, IG_STATS_BLOCKS_PER_SM, \
            sizeof(ig::Memory<IG_ELEMENT_##dtype>), ig::ograd_dot_o<IG_ELEMENT_##dtype>);
IG_FLOAT_DTYPES(IG_DEFINE, ig_ograd_dot_o)
