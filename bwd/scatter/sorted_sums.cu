/* The leaves of a scatter-add whose entries have been sorted or grouped, sm_80 and later.
 * Blocks: they take chunks of the entries in turn.
 * Warps:  each ranks a run of the chunk, 32 entries at a time. */
#include "bwd/scatter/terms.cuh"

namespace ig::rows {
namespace {

constexpr int kBlockThreads = X_THREADS;

struct Shared {
  Term terms[IG_STAGED_ENTRIES];
  uint64_t entries[IG_STAGED_ENTRIES];
};

class SortedEntries {
 public:
  static constexpr int kThreads = kBlockThreads;
  static constexpr bool kScatters = true;
  static constexpr bool kMayFold = false;

  IG_DEVICE explicit SortedEntries(const ig_scatter_params &params)
      : params_(params), format_(params.format) {}

  static IG_DEVICE Term *terms() { return ptx::shared_memory<Shared>().terms; }

  IG_DEVICE void stage(Run run) const {
    constexpr int kRounds = IG_STAGED_ENTRIES / kThreads;
    const Deal deal = Deal::of<kThreads>(run.begin, run.length());
    if (deal.warp_begin() >= run.end) return;
    const uint32_t end = lesser(deal.warp_end(), run.end);
    uint64_t entries[kRounds];
    uint64_t next_keys[kRounds];
    IG_UNROLL for (int k = 0; k < kRounds; k++) {
      const uint32_t index = lesser(deal.index(k), end - 1);
      entries[k] = params_.entries[index];
      next_keys[k] = key_at(lesser(index + 1, format_.count - 1));
    }
    uint32_t open_segment = find_segment_begin(deal.warp_begin());
    Term found[kRounds];
    IG_UNROLL for (int k = 0; k < kRounds; k++) {
      found[k] = term_of(params_, static_cast<uint32_t>(entries[k] & low_bits(format_.column_shift)));
      found[k].source += column_of(entries[k]) * params_.tree.from.strides[1];
    }
    IG_UNROLL for (int k = 0; k < kRounds; k++) {
      const uint32_t index = deal.index(k);
      const bool last = index + 1 == format_.count || next_keys[k] != key_of(entries[k]);
      const uint32_t lasts = ptx::ballot(last);
      /* A segment begins just after the nearest lane below that ends one. */
      const auto begin_after = [&](uint32_t lanes) {
        if (lanes == 0) return open_segment;
        return index - thread_lane() + kWarpSize - ptx::count_leading_zeros(lanes);
      };
      found[k].mark = Mark::of(index - begin_after(lasts & earlier_lanes()), last);
      open_segment = begin_after(lasts);
      if (index >= end) continue;
      const bool skipped = id_of(entries[k]) == params_.tree.problem.table_rows;
      terms()[index - run.begin] = skipped ? Term::nothing({}) : found[k];
      ptx::shared_memory<Shared>().entries[index - run.begin] = entries[k];
    }
  }

  IG_DEVICE ig_tree_place place(uint32_t index, Mark mark) const {
    const uint64_t entry = ptx::shared_memory<Shared>().entries[index];
    return {id_of(entry), column_of(entry), divisor_of(params_.tree, mark)};
  }

 private:
  static IG_DEVICE uint64_t low_bits(int count) { return (uint64_t{1} << count) - 1; }
  IG_DEVICE int64_t id_of(uint64_t entry) const {
    return static_cast<int64_t>(entry >> format_.id_shift);
  }
  IG_DEVICE uint32_t column_of(uint64_t entry) const {
    return static_cast<uint32_t>((entry & low_bits(format_.id_shift)) >> format_.column_shift);
  }
  /* The entries of a segment share it. */
  IG_DEVICE uint64_t key_of(uint64_t entry) const { return entry >> format_.column_shift; }
  IG_DEVICE uint64_t key_at(uint32_t index) const { return key_of(params_.entries[index]); }

  /* The first entry of the segment that holds `index`: a search with a probe in each lane. */
  IG_DEVICE uint32_t find_segment_begin(uint32_t index) const {
    const uint64_t key = key_at(index);
    uint32_t inside = index;
    for (uint32_t step = 1, unknown = index; unknown > 0; step = (unknown + 31) / kWarpSize) {
      /* The first round looks close by, where most segments begin. */
      const uint32_t back = (thread_lane() + 1) * step;
      const bool same = back <= unknown && key_at(inside - back) == key;
      const int steps = ptx::count_ones(ptx::ballot(same));
      inside -= steps * step;
      unknown -= steps * step;
      if (steps < kWarpSize) unknown = lesser(unknown, step - 1);
    }
    return inside;
  }

  const ig_scatter_params &params_;
  const ig_entry_format &format_;
};

struct Kernel {
  using Params = ig_scatter_params;
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kSharedBytes = sizeof(Shared);

  template <typename Table, typename Value, int N>
  static IG_DEVICE void run(const Params &params) {
    follow_previous_kernel();
    const ig_tree &tree = params.tree;
    SortedEntries entries(params);
    Leaves<Table, Value, N, SortedEntries> leaves(tree, entries, Slab::of(tree, 0));
    IG_NO_UNROLL
    for (uint32_t chunk = ptx::block_index(); chunk < params.chunks; chunk += ptx::block_count()) {
      leaves.sum(Run{0, tree.count}.part(chunk, params.chunks), 0);
    }
  }
};

}  // namespace

IG_ROW_TYPE_PAIRS(IG_ROW_KERNELS, ig_sorted_sums)

}  // namespace ig::rows
