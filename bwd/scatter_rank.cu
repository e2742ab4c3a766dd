/* Scatter-add's second stage, sm_80 and later: marks each sorted entry with its rank, and lists
 * the nodes above the leaves. A warp walks a run of entries, 32 at a time. */
#include "bwd/scatter_tree.cuh"

namespace ig::rows {
namespace {

constexpr int kThreads = 1024;
constexpr int kWarps = kThreads / kWarpSize;

IG_DEVICE uint64_t segment_key(const ig_scatter_tree &tree, uint32_t index) {
  return tree.entries[index] >> tree.format.column_shift;
}

/* The first entry of the segment that holds `index`: a search with a probe in each lane. */
IG_DEVICE uint32_t find_segment_begin(const ig_scatter_tree &tree, uint32_t index) {
  const uint64_t key = segment_key(tree, index);
  uint32_t inside = index;
  for (uint32_t step = 1, unknown = index; unknown > 0; step = (unknown + 31) / kWarpSize) {
    /* The first round looks close by, where most segments begin. */
    const uint32_t back = (lane_index() + 1) * step;
    const bool same = back <= unknown && segment_key(tree, inside - back) == key;
    const int steps = ptx::count_ones(ptx::ballot(same));
    inside -= steps * step;
    unknown -= steps * step;
    if (steps < kWarpSize) unknown = least(unknown, step - 1);
  }
  return inside;
}

IG_DEVICE void list_nodes_ending_at(const ig_scatter_tree &tree, uint32_t index, Mark mark) {
  for (int level = 1; level < tree.level_count; level++) {
    const bool ends_node =
        mark.ends_segment() ? !mark.is_in_first_node(level - 1) : mark.fills_node(level);
    if (!ends_node) return;
    tree.levels[level].node_ends[ptx::atomic_add(&tree.node_counts[level], 1)] = index;
  }
}

IG_DEVICE void rank(const ig_scatter_tree &tree) {
  take_turn();
  const uint32_t count = tree.format.count;
  const uint32_t threads = ptx::block_count() * kThreads;
  const uint32_t warp_entries = (count + threads - 1) / threads * kWarpSize;
  const uint32_t warp = ptx::block_index() * kWarps + ptx::thread_index() / kWarpSize;
  const uint32_t begin = warp * warp_entries;
  if (begin >= count) return;
  const uint32_t end = least(begin + warp_entries, count);
  const int lane = lane_index();

  uint32_t open_segment = find_segment_begin(tree, begin);
  for (uint32_t first = begin; first < end; first += kWarpSize) {
    const uint32_t index = least(first + lane, count - 1);
    const uint64_t entry = tree.entries[index];
    const uint64_t next_key = segment_key(tree, least(index + 1, count - 1));
    const bool last = index + 1 == count || next_key != entry >> tree.format.column_shift;
    const uint32_t lasts = ptx::ballot(last);
    /* A segment begins just after the nearest lane below that ends one. */
    const auto begin_after = [&](uint32_t lanes) {
      return lanes == 0 ? open_segment : first + kWarpSize - ptx::count_leading_zeros(lanes);
    };
    if (first + lane < end) {
      const bool skipped = id_of(tree.format, entry) == tree.problem.table_rows;
      const Mark mark =
          skipped ? Mark{0} : Mark::of(index - begin_after(lasts & ((1U << lane) - 1)), last);
      tree.marks[index] = mark.word;
      list_nodes_ending_at(tree, index, mark);
    }
    open_segment = begin_after(lasts);
  }
}

}  // namespace

IG_KERNEL(ig_scatter_rank, ig_scatter_tree, kThreads, 1, 0, rank);

}  // namespace ig::rows
