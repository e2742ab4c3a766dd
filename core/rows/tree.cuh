/* The geometry of the tree of sums (core/rows/tree.h), for its kernels. */
#ifndef IG_CORE_ROWS_TREE_CUH
#define IG_CORE_ROWS_TREE_CUH

#include "core/base/stochastic.h"
#include "core/rows/block.cuh"
#include "core/rows/tree.h"

namespace ig::rows {

/* Adding anything to this keeps its bits, even a zero's sign. */
constexpr float kEmptySum = -0.0F;

IG_DEVICE int span_bits(int level) { return IG_TREE_LEAF_BITS + level * IG_TREE_FAN_BITS; }

/* An entry's rank, and whether it ends its segment. An entry in no segment has the mark 0. */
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
  IG_DEVICE bool ends_leaf() const { return ends_segment() || fills_node(0); }
  IG_DEVICE bool is_in_first_node(int level) const { return offset_in_node(level) == rank(); }
  /* Above the leaves, a segment has nodes only up to its root. */
  IG_DEVICE bool ends_node(int level) const {
    return ends_segment() ? !is_in_first_node(level - 1) : fills_node(level);
  }
  IG_DEVICE bool ends_root(int level) const { return ends_segment() && is_in_first_node(level); }
};

/* Where the node that starts at entry `begin` leaves its sum. Only a segment longer than a
 * span has such nodes, so each aligned span of entries holds the start of at most one node that
 * opens a segment and one that continues a segment. */
IG_DEVICE float *partial_sum(const ig_tree &tree, int level, uint32_t begin, bool opens_segment) {
  const uint32_t slot = 2 * (begin >> span_bits(level)) + (opens_segment ? 1 : 0);
  return tree.levels[level].partials + slot * tree.pitch;
}

/* The same, for the node that ends at entry `last`. */
IG_DEVICE float *partial_sum(const ig_tree &tree, int level, uint32_t last, Mark mark) {
  return partial_sum(tree, level, last - mark.offset_in_node(level), mark.is_in_first_node(level));
}

/* Writes the sums of roots. */
class RootWriter {
 public:
  static IG_DEVICE ig_dropout_stream stream_of(const ig_tree &tree) {
    return tree.by_chance ? ig_rounding_stream_of(&tree.problem.args) : ig_dropout_stream{};
  }

  IG_DEVICE RootWriter(const ig_tree &tree, const ig_dropout_stream &stream)
      : tree_(tree), stream_(stream) {}

  /* `column` is a multiple of N, and counts from the place's. */
  template <typename To, int N>
  IG_DEVICE Packet<To, N> &packet(const ig_tree_place &place, int64_t column) const {
    return packet_at<To, N>(tree_.to, place.row, N > 1 ? column : column + place.column);
  }

  template <bool kMayDraw, typename To, int N>
  IG_DEVICE void write(const ig_tree_place &place, int64_t column, float (&sums)[N],
                       const Packet<To, N> &former) const {
    if (place.divisor > 1) {
      /* In f64 one reciprocal serves every column, and an exact quotient stays exact. */
      const double share = 1.0 / place.divisor;
      IG_UNROLL for (float &sum : sums) sum = static_cast<float>(sum * share);
    }
    IG_UNROLL for (int j = 0; j < N; j++) sums[j] += former.get(j);
    if (kMayDraw && std::is_same_v<To, Bf16> && tree_.by_chance) {
      round_by_chance(place.row, N > 1 ? column : column + place.column, sums);
    }
    packet<To, N>(place, column) = Packet<To, N>::rounded(sums);
  }

 private:
  template <int N>
  IG_DEVICE void round_by_chance(int64_t row, int64_t column, float (&values)[N]) const {
    const uint4 draws = ig_rounding_draws(stream_, row, column);
    const uint32_t first = static_cast<uint32_t>(column) & (IG_ROUNDING_COLUMNS - N);
    IG_UNROLL for (int j = 0; j < N; j++) {
      values[j] =
          ptx::float_from_bits(ig_round_by_draw(ptx::float_bits(values[j]), draws, first | j));
    }
  }

  const ig_tree &tree_;
  const ig_dropout_stream &stream_;
};

/* By a whole grid, ahead of the leaves. */
IG_DEVICE void clear_node_counts(uint32_t *counts) {
  if (counts != nullptr && ptx::block_index() == 0 && ptx::thread_index() < IG_TREE_MOST_LEVELS) {
    counts[ptx::thread_index()] = 0;
  }
}

}  // namespace ig::rows
#endif
