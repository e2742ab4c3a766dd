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

/* A thread has kBatch children in flight. */
template <int kBatch>
IG_DEVICE void sum_strand(const ig_tree &tree, int level, const ig_tree_node &node, int64_t column,
                          float (&sums)[IG_FOLD_PACKET]) {
  using Partial = Vector<float, IG_FOLD_PACKET>;
  const Mark mark{node.mark};
  const int child_bits = span_bits(level - 1);
  const uint32_t begin = node.last - mark.offset_in_node(level);
  const uint32_t last_child = mark.offset_in_node(level) >> child_bits;
  const bool opens_segment = mark.is_in_first_node(level);
  IG_NO_UNROLL
  for (uint32_t first = thread_lane() / kStrandLanes; first <= last_child;
       first += kBatch * kStrands) {
    Partial children[kBatch];
    IG_UNROLL
    for (int k = 0; k < kBatch; k++) {
      const uint32_t child = first + k * kStrands;
      children[k] = {{kEmptySum, kEmptySum, kEmptySum, kEmptySum}};
      if (child > last_child) continue;
      const float *partial =
          partial_sum(tree, level - 1, begin + (child << child_bits), opens_segment && child == 0);
      children[k] = *reinterpret_cast<const Partial *>(partial + column);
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

}  // namespace ig::rows
#endif
