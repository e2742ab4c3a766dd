/* Scatter-add's second stage, sm_80 and later: marks each sorted entry with its rank.
 * A warp walks a run of entries, 32 at a time. */
#include "bwd/scatter/tree.cuh"

namespace ig::rows {
namespace {

constexpr int kThreads = 1024;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kBatch = 8; /* entries that a thread has in flight */

IG_DEVICE uint64_t segment_key(const ig_scatter_tree &tree, uint32_t index) {
  return tree.entries[index] >> tree.format.column_shift;
}

/* The first entry of the segment that holds `index`: a search with a probe in each lane. */
IG_DEVICE uint32_t find_segment_begin(const ig_scatter_tree &tree, uint32_t index) {
  const uint64_t key = segment_key(tree, index);
  uint32_t inside = index;
  for (uint32_t step = 1, unknown = index; unknown > 0; step = (unknown + 31) / kWarpSize) {
    /* The first round looks close by, where most segments begin. */
    const uint32_t back = (thread_lane() + 1) * step;
    const bool same = back <= unknown && segment_key(tree, inside - back) == key;
    const int steps = ptx::count_ones(ptx::ballot(same));
    inside -= steps * step;
    unknown -= steps * step;
    if (steps < kWarpSize) unknown = lesser(unknown, step - 1);
  }
  return inside;
}

IG_DEVICE void rank(const ig_scatter_tree &tree) {
  follow_previous_kernel();
  clear_node_counts(tree);
  const uint32_t count = tree.format.count;
  const uint32_t threads = ptx::block_count() * kThreads;
  const uint32_t warp_entries = (count + threads - 1) / threads * kWarpSize;
  const uint32_t warp = ptx::block_index() * kWarps + ptx::thread_index() / kWarpSize;
  const uint32_t begin = warp * warp_entries;
  if (begin >= count) return;
  const uint32_t end = lesser(begin + warp_entries, count);
  const int lane = thread_lane();

  uint32_t open_segment = find_segment_begin(tree, begin);
  IG_NO_UNROLL for (uint32_t first = begin; first < end;) {
    uint64_t entries[kBatch];
    uint64_t next_keys[kBatch];
    IG_UNROLL for (int k = 0; k < kBatch; k++) {
      const uint32_t index = lesser(first + k * kWarpSize + lane, end - 1);
      entries[k] = tree.entries[index];
      next_keys[k] = segment_key(tree, lesser(index + 1, count - 1));
    }
    IG_UNROLL for (int k = 0; k < kBatch; k++, first += kWarpSize) {
      const uint32_t index = first + lane;
      const bool last =
          index + 1 == count || next_keys[k] != entries[k] >> tree.format.column_shift;
      const uint32_t lasts = ptx::ballot(last);
      /* A segment begins just after the nearest lane below that ends one. */
      const auto begin_after = [&](uint32_t lanes) {
        return lanes == 0 ? open_segment : first + kWarpSize - ptx::count_leading_zeros(lanes);
      };
      const bool skipped = id_of(tree.format, entries[k]) == tree.problem.table_rows;
      const Mark mark = Mark::of(index - begin_after(lasts & ((1U << lane) - 1)), last);
      if (index < end) tree.marks[index] = skipped ? 0 : mark.word;
      open_segment = begin_after(lasts);
    }
  }
}

}  // namespace

IG_KERNEL(ig_scatter_rank, ig_scatter_tree, kThreads, 1, 0, rank);

}  // namespace ig::rows
