/* Gather by bags, sm_80 and later: the leaves of a tree whose segments are the bags.
 * Blocks: each has a run of the entries. In one launch, its ends move back to where bags begin. */
#include "core/rows/bags.cuh"
#include "core/rows/leaves.cuh"
#include "fwd/gather/gather.h"

namespace ig::rows {
namespace {

constexpr int kBlockThreads = IG_ROWS_THREADS;

struct Shared {
  Staged staged;
  uint32_t bags[IG_STAGED_ENTRIES];
  BagShared<kBlockThreads> located;
};

struct BagEntries {
  static constexpr int kThreads = kBlockThreads;
  static constexpr bool kScatters = false;
  static constexpr bool kMayFold = true;

  const ig_tree &tree;
  Bags<kBlockThreads> &bags;

  static IG_DEVICE Staged &staged() { return ptx::shared_memory<Shared>().staged; }

  IG_DEVICE void stage(Run run) const {
    bags.locate(run, [&](const BagEntry &entry) {
      Mark mark = {};
      if (entry.span.length() > 0) {
        mark = Mark::of(entry.index - entry.span.begin, entry.index + 1 == entry.span.end);
      }
      staged().terms[entry.index - run.begin] =
          entry.is_summed ? Term{entry.id * tree.from.strides[0], entry.weight, mark}
                          : Term::nothing(mark);
      ptx::shared_memory<Shared>().bags[entry.index - run.begin] = entry.bag;
    });
  }

  static IG_DEVICE ig_tree_place place(uint32_t index, Mark /*mark*/) {
    const auto &shared = ptx::shared_memory<Shared>();
    return {shared.bags[index], 0, shared.located.divisors[index]};
  }
};

/* No entry leads to these. A warp looks at 32 bags, and its lanes share the packets of their rows.
 */
template <typename Value, int N>
IG_DEVICE void clear_empty_bags(const ig_tree &tree, const Bags<kBlockThreads> &bags) {
  const Run own = block_part(tree.problem.bags).part(warp_index(), kBlockThreads / kWarpSize);
  int team = 1;
  while (team < kWarpSize && team < tree.packets) team *= 2;
  IG_NO_UNROLL for (uint32_t first = own.begin; first < own.end; first += kWarpSize) {
    const uint32_t bag = first + thread_lane();
    const uint32_t empty = ptx::ballot(bag < own.end && bags.is_empty(bag));
    IG_NO_UNROLL
    for (int which = thread_lane() / team; which < kWarpSize && empty >> which != 0;
         which += kWarpSize / team) {
      if ((empty >> which & 1) == 0) continue;
      IG_NO_UNROLL for (int64_t packet = thread_lane() % team; packet < tree.packets;
                        packet += team) {
        packet_at<Value, N>(tree.to, first + which, packet * N) = {};
      }
    }
  }
}

struct Kernel {
  using Params = ig_bag_sums_params;
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kSharedBytes = sizeof(Shared);

  template <typename Table, typename Value, int N>
  static IG_DEVICE void run(const Params &params) {
    follow_previous_kernel();
    const ig_tree &tree = params.tree;
    Bags bags(tree.problem, params.check, ptx::shared_memory<Shared>().located);
    clear_empty_bags<Value, N>(tree, bags);
    Run own =
        Run{0, tree.count}.part(ptx::block_index() / tree.slabs, ptx::block_count() / tree.slabs);
    if (tree.one_launch) own = {bags.bag_begin(own.begin), bags.bag_begin(own.end)};
    BagEntries entries = {tree, bags};
    Leaves<Value, Table, N, BagEntries> leaves(tree, entries,
                                               Slab::of(tree, ptx::block_index() % tree.slabs));
    leaves.sum(own, 0);
  }
};

}  // namespace

IG_ROW_TYPE_PAIRS(IG_ROW_KERNELS, ig_bag_sums)

}  // namespace ig::rows
