/* One level of the tree above the leaves, whose kernel listed its nodes. sm_80 and later. */
#include "core/rows/fold.cuh"

namespace ig::rows {
namespace {

constexpr int kThreads = 512;
constexpr int kBatch = 16;
constexpr int kManyTasks = 16, kSlices = 4, kFewChildren = 16;

/* Where the warps have many tasks, each takes several slices of a node. */
template <typename To>
IG_DEVICE void fold_into(const ig_tree &tree, int level) {
  const int64_t slices = (tree.columns + IG_FOLD_COLUMNS - 1) / IG_FOLD_COLUMNS;
  const int64_t warps = int64_t{ptx::block_count()} * (kThreads / kWarpSize);
  const int run = tree.node_counts[level] * slices >= kManyTasks * warps ? kSlices : 1;
  const int64_t runs = (slices + run - 1) / run;
  const int64_t tasks = tree.node_counts[level] * runs;
  /* Neighbouring tasks go to different blocks, so that a few nodes still use many of them. */
  for (int64_t task = warp_index() * ptx::block_count() + ptx::block_index(); task < tasks;
       task += warps) {
    const ig_tree_node node = tree.levels[level].nodes[task / runs];
    int64_t column = task % runs * run * IG_FOLD_COLUMNS;
    if (run > 1 && !Children(tree, level, node).has(kFewChildren)) {
      fold_slices<To, kSlices>(tree, level, node, column);
      ptx::sync_warp();
      continue;
    }
    IG_NO_UNROLL for (int left = run; left > 0 && column < tree.columns; left--) {
      fold_node<To, kBatch>(tree, level, node, column);
      column += IG_FOLD_COLUMNS;
    }
  }
}

IG_DEVICE void fold(const ig_fold_params &params) {
  follow_previous_kernel();
  IG_HANDLES(IG_F32_F16_BF16);
  if (params.tree.to.dtype == IG_F32) {
    fold_into<F32>(params.tree, params.level);
  } else if (params.tree.to.dtype == IG_F16) {
    fold_into<F16>(params.tree, params.level);
  } else {
    fold_into<Bf16>(params.tree, params.level);
  }
}

}  // namespace

IG_KERNEL(ig_tree_fold_level, ig_fold_params, kThreads, 1, 0, fold);

}  // namespace ig::rows
