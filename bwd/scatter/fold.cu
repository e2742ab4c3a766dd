/* Scatter-add's last stage, sm_80 and later: one level of the tree above the leaves.
 * Warps: a warp takes 32 columns of a node, as 4 strands of 8 lanes.
 * Order: strand s adds children s, s + 4 and so on, in f32; the node's sum is
 *        (strand 0 + strand 1) + (strand 2 + strand 3). */
#include "bwd/scatter/tree.cuh"
#include "core/device/element.cuh"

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
      for (int j = 0; j < kPacket; j++) sums[j] += child.at[j];
    }
  }
}

/* The column of a node that one thread finishes. The table is read ahead of the sums. */
class NodeEnd {
 public:
  IG_DEVICE NodeEnd(const ig_scatter_fold_params &params, uint32_t last, int64_t column)
      : tree_(params.tree),
        level_(params.level),
        last_(last),
        column_(column),
        mark_{tree_.marks[last]},
        entry_(tree_.entries[last]) {
    const ig_rows &args = tree_.problem.args;
    if (column >= tree_.columns || !mark_.ends_root(level_) || args.overwrite) return;
    former_ = load_element(args.table,
                           row() * args.table.strides[0] + table_column() * args.table.strides[1]);
  }

  IG_DEVICE Mark mark() const { return mark_; }

  IG_DEVICE void finish(float sum) const {
    if (column_ >= tree_.columns) return;
    if (!mark_.ends_root(level_)) {
      partial_sum(tree_, level_, last_, mark_)[column_] = sum;
      return;
    }
    const ig_rows &args = tree_.problem.args;
    float updated[1] = {sum};
    apply_mean(args, mark_, updated);
    updated[0] += former_;
    const Rounder rounder(args);
    IG_HANDLES(IG_F32_F16_BF16);
    if (args.table.dtype == IG_F32) {
      rounder.store<F32>(row(), table_column(), updated);
    } else if (args.table.dtype == IG_F16) {
      rounder.store<F16>(row(), table_column(), updated);
    } else {
      rounder.store<Bf16>(row(), table_column(), updated);
    }
  }

 private:
  IG_DEVICE int64_t row() const { return id_of(tree_.format, entry_); }
  IG_DEVICE int64_t table_column() const { return column_ + column_of(tree_.format, entry_); }

  const ig_scatter_tree &tree_;
  const int level_;
  const uint32_t last_;
  const int64_t column_;
  const Mark mark_;
  const uint64_t entry_;
  float former_ = 0;
};

IG_DEVICE void fold(const ig_scatter_fold_params &params) {
  static_assert(kStrands == kPacket, "each strand finishes one column of a packet");
  follow_previous_kernel();
  const ig_scatter_tree &tree = params.tree;
  const int strand = thread_lane() / kStrandLanes;
  const int64_t slices = (tree.columns + IG_SCATTER_FOLD_COLUMNS - 1) / IG_SCATTER_FOLD_COLUMNS;
  const int64_t tasks = tree.node_counts[params.level] * slices;
  /* Neighbouring tasks go to different blocks, so that a few nodes still use many of them. */
  for (int64_t task = ptx::thread_index() / kWarpSize * ptx::block_count() + ptx::block_index();
       task < tasks; task += int64_t{ptx::block_count()} * (kThreads / kWarpSize)) {
    const uint32_t last = tree.levels[params.level].node_ends[task / slices];
    const int64_t column =
        task % slices * IG_SCATTER_FOLD_COLUMNS + int64_t{thread_lane() % kStrandLanes} * kPacket;
    const NodeEnd node(params, last, column + strand);
    float sums[kPacket] = {kEmptySum, kEmptySum, kEmptySum, kEmptySum};
    if (column < tree.columns) sum_strand(tree, params.level, last, node.mark(), column, sums);
    float own = 0.0F;
    IG_UNROLL
    for (int j = 0; j < kPacket; j++) {
      sums[j] += ptx::shuffle_xor(sums[j], kStrandLanes);
      sums[j] += ptx::shuffle_xor(sums[j], 2 * kStrandLanes);
      if (j == strand) own = sums[j];
    }
    node.finish(own);
  }
}

}  // namespace

IG_KERNEL(ig_scatter_fold, ig_scatter_fold_params, kThreads, 1, 0, fold);

}  // namespace ig::rows
