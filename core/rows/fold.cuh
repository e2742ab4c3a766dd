/* A node of the tree above the leaves.
 * Warps: a warp takes 32 columns of a node, as 4 strands of 8 lanes.
 * Order: strand s adds children s, s + 4 and so on, in f32; the node's sum is
 *        (strand 0 + strand 1) + (strand 2 + strand 3). */
#ifndef IG_CORE_ROWS_FOLD_CUH
#define IG_CORE_ROWS_FOLD_CUH

#include "core/rows/tree.cuh"

namespace ig::rows {

constexpr int kStrandLanes = IG_FOLD_COLUMNS / IG_FOLD_PACKET;
constexpr int kStrands = kWarpSize / kStrandLanes;

/* The partial sums below a node. */
class Children {
 public:
  IG_DEVICE Children(const ig_tree &tree, int level, const ig_tree_node &node)
      : tree_(tree), level_(level - 1) {
    const Mark mark{node.mark};
    begin_ = node.last - mark.offset_in_node(level);
    last_ = mark.offset_in_node(level) >> span_bits(level_);
    opens_segment_ = mark.is_in_first_node(level);
  }

  IG_DEVICE bool has(uint32_t child) const { return child <= last_; }

  IG_DEVICE const float *at(uint32_t child) const {
    return partial_sum(tree_, level_, begin_ + (child << span_bits(level_)),
                       opens_segment_ && child == 0);
  }

 private:
  const ig_tree &tree_;
  const int level_;
  uint32_t begin_, last_;
  bool opens_segment_;
};

/* A thread has kBatch children in flight. */
template <int kBatch>
IG_DEVICE void sum_strand(const ig_tree &tree, int level, const ig_tree_node &node, int64_t column,
                          float (&sums)[IG_FOLD_PACKET]) {
  using Partial = Vector<float, IG_FOLD_PACKET>;
  const Children below(tree, level, node);
  IG_NO_UNROLL
  for (uint32_t first = thread_lane() / kStrandLanes; below.has(first);
       first += kBatch * kStrands) {
    Partial children[kBatch];
    IG_UNROLL
    for (int k = 0; k < kBatch; k++) {
      const uint32_t child = first + k * kStrands;
      children[k] = {{kEmptySum, kEmptySum, kEmptySum, kEmptySum}};
      if (below.has(child))
        children[k] = *reinterpret_cast<const Partial *>(below.at(child) + column);
    }
    IG_UNROLL
    for (const Partial &child : children) {
      IG_UNROLL
      for (int j = 0; j < IG_FOLD_PACKET; j++) sums[j] += child.at[j];
    }
  }
}

/* By a whole warp, for the columns from `first_column` on. */
template <typename To, int kBatch>
IG_DEVICE void fold_node(const ig_tree &tree, int level, const ig_tree_node &node,
                         int64_t first_column) {
  static_assert(kStrands == IG_FOLD_PACKET, "each strand finishes one column of a packet");
  const ig_dropout_stream stream = RootWriter::stream_of(tree);
  const RootWriter writer(tree, stream);
  const Mark mark{node.mark};
  const int strand = thread_lane() / kStrandLanes;
  const int64_t packet_column = first_column + int64_t{thread_lane() % kStrandLanes} * kStrands;
  const int64_t column = packet_column + strand;
  const bool finishes = column < tree.columns;
  /* This load is in flight beside the children's. */
  Packet<To, 1> former = {};
  if (finishes && tree.adds && mark.ends_root(level))
    former = writer.packet<To, 1>(node.place, column);

  float sums[IG_FOLD_PACKET] = {kEmptySum, kEmptySum, kEmptySum, kEmptySum};
  if (packet_column < tree.columns) sum_strand<kBatch>(tree, level, node, packet_column, sums);
  float own[1] = {};
  IG_UNROLL
  for (int j = 0; j < IG_FOLD_PACKET; j++) {
    sums[j] += ptx::shuffle_xor(sums[j], kStrandLanes);
    sums[j] += ptx::shuffle_xor(sums[j], 2 * kStrandLanes);
    if (j == strand) own[0] = sums[j];
  }
  if (!finishes) return;
  if (mark.ends_root(level)) {
    writer.write<true>(node.place, column, own, former);
  } else {
    partial_sum(tree, level, node.last, mark)[column] = own[0];
  }
}

/* The bits of fold_node for kSlices times its columns, where a lane takes all strands of its own.
 * Nodes with few children would otherwise have too few loads in flight. */
template <typename To, int kSlices>
IG_DEVICE void fold_slices(const ig_tree &tree, int level, const ig_tree_node &node,
                           int64_t first_column) {
  const ig_dropout_stream stream = RootWriter::stream_of(tree);
  const RootWriter writer(tree, stream);
  const Mark mark{node.mark};
  const Children below(tree, level, node);
  const auto for_columns = [&](auto visit) {
    IG_UNROLL for (int slice = 0; slice < kSlices; slice++) {
      const int64_t column = first_column + (slice * IG_FOLD_COLUMNS + thread_lane());
      if (column < tree.columns) visit(slice, column);
    }
  };
  Packet<To, 1> former[kSlices] = {};
  float sums[kSlices][kStrands];
  for_columns([&](int slice, int64_t column) {
    if (tree.adds && mark.ends_root(level))
      former[slice] = writer.packet<To, 1>(node.place, column);
    IG_UNROLL for (float &sum : sums[slice]) sum = kEmptySum;
  });
  IG_NO_UNROLL for (uint32_t first = 0; below.has(first); first += kStrands) {
    float terms[kSlices][kStrands];
    IG_UNROLL for (int strand = 0; strand < kStrands; strand++) {
      const bool exists = below.has(first + strand);
      const float *partial = below.at(exists ? first + strand : first);
      for_columns([&](int slice, int64_t column) {
        terms[slice][strand] = exists ? partial[column] : kEmptySum;
      });
    }
    for_columns([&](int slice, int64_t /*column*/) {
      IG_UNROLL for (int strand = 0; strand < kStrands; strand++) sums[slice][strand] +=
          terms[slice][strand];
    });
  }
  for_columns([&](int slice, int64_t column) {
    float own[1] = {(sums[slice][0] + sums[slice][1]) + (sums[slice][2] + sums[slice][3])};
    if (mark.ends_root(level)) {
      writer.write<true>(node.place, column, own, former[slice]);
    } else {
      partial_sum(tree, level, node.last, mark)[column] = own[0];
    }
  });
}

}  // namespace ig::rows
#endif
