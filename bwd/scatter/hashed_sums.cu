/* A whole scatter-add of a few thousand ids in one launch, sm_80 and later.
 * Blocks: each takes one class of the ids and one slab of the columns, and waits for no other. */
#include "bwd/scatter/hashing.cuh"
#include "bwd/scatter/terms.cuh"

namespace ig::rows {
namespace {

constexpr int kBlockThreads = 512;

struct Shared {
  TwoNumbers list[IG_ONE_LAUNCH_IDS];
  union {
    HashShared<kBlockThreads> hashing;
    struct {
      Staged entries;
      uint32_t ids[IG_STAGED_ENTRIES];
    } staged;
  };
};

struct HashedEntries {
  static constexpr int kThreads = kBlockThreads;
  static constexpr bool kScatters = true;
  static constexpr bool kMayFold = true;

  const ig_scatter_params &params;
  const ClassHasher<kBlockThreads> &hasher;
  uint32_t first; /* the class's first entry */

  static IG_DEVICE Staged &staged() { return ptx::shared_memory<Shared>().staged.entries; }

  IG_DEVICE void stage(Run run) const {
    auto &shared = ptx::shared_memory<Shared>();
    IG_NO_UNROLL for (uint32_t at = ptx::thread_index(); at < run.length(); at += kThreads) {
      const TwoNumbers listed = shared.list[run.begin - first + at];
      const uint32_t id = hasher.id_at(listed.low());
      const Term term = term_of(params, listed.low());
      staged().terms[at] = {term.source, term.weight, Mark{listed.high()}};
      shared.staged.ids[at] = id;
    }
  }

  IG_DEVICE ig_tree_place place(uint32_t index, Mark mark) const {
    return {ptx::shared_memory<Shared>().staged.ids[index], 0, divisor_of(params.tree, mark)};
  }
};

template <typename Element, int N>
IG_DEVICE void prefetch_slab(const ig_tensor &matrix, int64_t row, Slab slab) {
  constexpr int kInLine = 128 / sizeof(Packet<Element, N>);
  const auto *first = &packet_at<Element, N>(matrix, row, slab.begin * N);
  ptx::prefetch_near(first);
  if (N > 1 && slab.end - slab.begin > kInLine) ptx::prefetch_near(first + kInLine);
}

struct Kernel {
  using Params = ig_scatter_params;
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kSharedBytes = sizeof(Shared);

  template <typename Table, typename Value, int N>
  static IG_DEVICE void run(const Params &params) {
    follow_previous_kernel();
    const ig_tree &tree = params.tree;
    auto &shared = ptx::shared_memory<Shared>();
    const Slab slab = Slab::of(tree, ptx::block_index() % tree.slabs);
    /* The memory is idle while the entries are ranked, so their rows start on their way. */
    const auto prefetch = [&](uint32_t position, uint32_t id) {
      if (slab.begin == slab.end) return;
      if (params.bag_terms == nullptr) prefetch_slab<Value, N>(tree.from, position, slab);
      if (tree.adds) prefetch_slab<Table, N>(tree.to, id, slab);
    };
    const ClassHasher hasher(tree.problem, ptx::block_count() / tree.slabs, shared.hashing,
                             shared.list);
    const Run own = hasher.list_class(ptx::block_index() / tree.slabs, params.faults, prefetch);
    HashedEntries entries = {params, hasher, own.begin};
    Leaves<Table, Value, N, HashedEntries> leaves(tree, entries, slab);
    leaves.sum(own, own.begin);
  }
};

}  // namespace

IG_ROW_TYPE_PAIRS(IG_ROW_KERNELS, ig_hashed_sums)

}  // namespace ig::rows
