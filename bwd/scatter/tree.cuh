/* The geometry of scatter-add's tree (bwd/scatter/scatter.h), for its kernels. */
#ifndef IG_BWD_SCATTER_TREE_CUH
#define IG_BWD_SCATTER_TREE_CUH

#include "bwd/scatter/scatter.h"
#include "core/base/stochastic.h"
#include "core/rows/access.cuh"

namespace ig::rows {

/* Adding anything to this keeps its bits, even a zero's sign. */
constexpr float kEmptySum = -0.0F;

IG_DEVICE int span_bits(int level) { return IG_SCATTER_LEAF_BITS + level * IG_SCATTER_FAN_BITS; }

struct Mark {
  uint32_t word;

  static IG_DEVICE Mark of(uint32_t rank, bool last) { return {2 * rank + (last ? 1 : 0)}; }
  IG_DEVICE uint32_t rank() const { return word / 2; }
  IG_DEVICE bool ends_segment() const { return word % 2 != 0; }

  /* Entries before this one in its node of `level`. */
  IG_DEVICE uint32_t offset_in_node(int level) const {
    return static_cast<uint32_t>(rank() & ((uint64_t{1} << span_bits(level)) - 1));
  }
  IG_DEVICE bool fills_node(int level) const {
    return offset_in_node(level) + uint64_t{1} == uint64_t{1} << span_bits(level);
  }
  IG_DEVICE bool is_in_first_node(int level) const { return offset_in_node(level) == rank(); }
  /* Above the leaves, a segment has nodes only up to its root. */
  IG_DEVICE bool ends_node(int level) const {
    return ends_segment() ? !is_in_first_node(level - 1) : fills_node(level);
  }
  IG_DEVICE bool ends_root(int level) const { return ends_segment() && is_in_first_node(level); }
};

IG_DEVICE int64_t id_of(const ig_entry_format &format, uint64_t entry) {
  return static_cast<int64_t>(entry >> format.id_shift);
}

IG_DEVICE uint32_t column_of(const ig_entry_format &format, uint64_t entry) {
  return static_cast<uint32_t>((entry & ((uint64_t{1} << format.id_shift) - 1)) >>
                               format.column_shift);
}

IG_DEVICE uint32_t source_row_of(const ig_entry_format &format, uint64_t entry) {
  return static_cast<uint32_t>(entry) & ((1U << format.column_shift) - 1);
}

/* Where the node that starts at sorted entry `begin` leaves its sum. Only a segment longer than a
 * span has such nodes, so each aligned span of entries holds the start of at most one node that
 * opens a segment and one that continues a segment. */
IG_DEVICE float *partial_sum(const ig_scatter_tree &tree, int level, uint32_t begin,
                             bool opens_segment) {
  const uint32_t slot = 2 * (begin >> span_bits(level)) + (opens_segment ? 1 : 0);
  return tree.levels[level].partials + slot * tree.pitch;
}

/* The same, for the node that ends at sorted entry `last`. */
IG_DEVICE float *partial_sum(const ig_scatter_tree &tree, int level, uint32_t last, Mark mark) {
  return partial_sum(tree, level, last - mark.offset_in_node(level), mark.is_in_first_node(level));
}

/* Ahead of the leaves, by a whole grid. */
IG_DEVICE void clear_node_counts(const ig_scatter_tree &tree) {
  if (ptx::block_index() == 0 && ptx::thread_index() < tree.level_count) {
    tree.node_counts[ptx::thread_index()] = 0;
  }
}

/* Turns a root's sums into what is added to the table. */
template <int N>
IG_DEVICE void apply_mean(const ig_rows &args, Mark last, float (&sums)[N]) {
  if (!args.mean) return;
  /* In f64 one reciprocal serves every column, and an exact quotient stays exact. */
  const double share = 1.0 / (last.rank() + 1);
  IG_UNROLL
  for (float &sum : sums) sum = static_cast<float>(sum * share);
}

/* Rounds the table's new values. */
class Rounder {
 public:
  IG_DEVICE explicit Rounder(const ig_rows &args) : args_(args) {
    if (args.stochastic_rounding) stream_ = ig_rounding_stream_of(&args);
  }

  /* `column` is a multiple of N. */
  template <typename Table, int N>
  IG_DEVICE void store(int64_t row, int64_t column, float (&values)[N]) const {
    if (std::is_same_v<Table, Bf16> && args_.stochastic_rounding) {
      const uint4 draws = ig_rounding_draws(stream_, row, column);
      const uint32_t first = static_cast<uint32_t>(column) & (IG_ROUNDING_COLUMNS - N);
      IG_UNROLL
      for (int j = 0; j < N; j++) {
        values[j] =
            ptx::float_from_bits(ig_round_by_draw(ptx::float_bits(values[j]), draws, first | j));
      }
    }
    packet_at<Table, N>(args_.table, row, column) = Packet<Table, N>::rounded(values);
  }

 private:
  const ig_rows &args_;
  ig_dropout_stream stream_ = {};
};

}  // namespace ig::rows
#endif
