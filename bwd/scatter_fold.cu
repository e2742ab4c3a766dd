/* Scatter-add's last stage, sm_80 and later: one level of the tree above the leaves.
 * Warps: a warp takes 32 columns of a node, as 4 strands of 8 lanes.
 * Order: strand s adds children s, s + 4 and so on, in f32; the node's sum is
 *        (strand 0 + strand 1) + (strand 2 + strand 3). */
#include "bwd/scatter_tree.cuh"

namespace ig::rows {
namespace {

constexpr int kThreads = 512;
constexpr int kPacket = IG_SCATTER_FOLD_PACKET;
constexpr int kStrandLanes = IG_SCATTER_FOLD_COLUMNS / kPacket;
constexpr int kStrands = kWarpSize / kStrandLanes;
constexpr int kBatch = 16; /* children that a thread has in flight */

using Partial = Vector<float, kPacket>;

IG_DEVICE void sum_strand(const ig_scatter_tree &tree, int level, uint32_t last, Mark mark,
                          int64_t column, float (&sums)[kPacket]) {
  const int child_bits = span_bits(level - 1);
  const uint32_t begin = last - mark.offset_in_node(level);
  const uint32_t last_child = mark.offset_in_node(level) >> child_bits;
  const bool opens_segment = mark.is_in_first_node(level);
  IG_NO_UNROLL
  for (uint32_t first = lane_index() / kStrandLanes; first <= last_child;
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
      for (int j = 0; j < kPacket; j++) sums[j] += child.at[j];
    }
  }
}

template <typename Table>
IG_DEVICE void add_to_element(const ig_rows &args, int64_t row, int64_t column, float sum) {
  float updated[1] = {
      sum + (args.overwrite ? 0.0F : packet_at<Table, 1>(args.table, row, column).get(0))};
  Rounder(args).store<Table>(row, column, updated);
}

IG_DEVICE void finish_node(const ig_scatter_tree &tree, int level, uint32_t last, Mark mark,
                           int64_t column, float sum) {
  if (!mark.ends_root(level)) {
    partial_sum(tree, level, last, mark)[column] = sum;
    return;
  }
  const ig_rows &args = tree.problem.args;
  float added[1] = {sum};
  apply_mean(args, mark, added);
  const int64_t row = id_of(tree.format, tree.entries[last]);
  column += column_of(tree.format, tree.entries[last]);
  if (args.table.dtype == IG_F32) {
    add_to_element<F32>(args, row, column, added[0]);
  } else if (args.table.dtype == IG_F16) {
    add_to_element<F16>(args, row, column, added[0]);
  } else {
    add_to_element<Bf16>(args, row, column, added[0]);
  }
}

IG_DEVICE void fold(const ig_scatter_fold_params &params) {
  static_assert(kStrands == kPacket, "each strand finishes one column of a packet");
  take_turn();
  const ig_scatter_tree &tree = params.tree;
  const int strand = lane_index() / kStrandLanes;
  const int64_t slices = (tree.columns + IG_SCATTER_FOLD_COLUMNS - 1) / IG_SCATTER_FOLD_COLUMNS;
  const int64_t tasks = tree.node_counts[params.level] * slices;
  /* Neighbouring tasks go to different blocks, so that a few nodes still use many of them. */
  for (int64_t task = ptx::thread_index() / kWarpSize * ptx::block_count() + ptx::block_index();
       task < tasks; task += int64_t{ptx::block_count()} * (kThreads / kWarpSize)) {
    const uint32_t last = tree.levels[params.level].node_ends[task / slices];
    const Mark mark{tree.marks[last]};
    const int64_t column =
        task % slices * IG_SCATTER_FOLD_COLUMNS + int64_t{lane_index() % kStrandLanes} * kPacket;
    float sums[kPacket] = {kEmptySum, kEmptySum, kEmptySum, kEmptySum};
    if (column < tree.columns) sum_strand(tree, params.level, last, mark, column, sums);
    float own = 0.0F;
    IG_UNROLL
    for (int j = 0; j < kPacket; j++) {
      sums[j] += ptx::shuffle_xor(sums[j], kStrandLanes);
      sums[j] += ptx::shuffle_xor(sums[j], 2 * kStrandLanes);
      if (j == strand) own = sums[j];
    }
    if (column + strand < tree.columns) {
      finish_node(tree, params.level, last, mark, column + strand, own);
    }
  }
}

}  // namespace

IG_KERNEL(ig_scatter_fold, ig_scatter_fold_params, kThreads, 1, 0, fold);

}  // namespace ig::rows
