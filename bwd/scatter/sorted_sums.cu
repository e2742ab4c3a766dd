/* The leaves of a scatter-add whose entries have been sorted or grouped, sm_80 and later.
 * Blocks: they take chunks of the entries in turn.
 * Warps:  each ranks a run of the chunk, 32 entries at a time.
 * With wide bags, a second launch takes the entries that are alone in their rows. It goes in the
 * order of the ids, so it reads a bag's row once and writes whole rows of the table. */
#include "bwd/scatter/terms.cuh"

namespace ig::rows {
namespace {

constexpr int kBlockThreads = IG_ROWS_THREADS;

struct Shared {
  Staged staged;
  uint64_t entries[IG_STAGED_ENTRIES];
};

class SortedEntries {
 public:
  static constexpr int kThreads = kBlockThreads;
  static constexpr bool kScatters = true;
  static constexpr bool kMayFold = false;

  IG_DEVICE explicit SortedEntries(const ig_scatter_params &params)
      : params_(params), format_(params.format) {}

  static IG_DEVICE Staged &staged() { return ptx::shared_memory<Shared>().staged; }

  IG_DEVICE void stage(Run run) const {
    if (params_.takes == IG_LONE_ENTRIES) {
      stage_lone(run);
    } else if (run.length() <= kThreads) {
      stage_sorted<1>(run);
    } else {
      stage_sorted<IG_STAGED_ENTRIES / kThreads>(run);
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
  IG_DEVICE uint32_t position_of(uint64_t entry) const {
    return static_cast<uint32_t>(entry & low_bits(format_.column_shift));
  }
  static IG_DEVICE Mark lone() { return Mark::of(0, true); }
  IG_DEVICE bool share_segment(uint64_t entry, uint64_t other) const {
    return (entry ^ other) >> format_.column_shift == 0;
  }

  template <int kRounds>
  IG_DEVICE void stage_sorted(Run run) const {
    const Deal deal = Deal::of<kThreads>(run.begin, run.length());
    if (deal.warp_begin() >= run.end) return;
    const uint32_t end = lesser(deal.warp_end(), run.end);
    /* One entry more tells whether the last ends its segment. */
    const auto left = static_cast<int>(lesser(end + 1, format_.count) - deal.first);
    const uint64_t *own = params_.entries + deal.first;
    uint64_t entries[kRounds];
    uint64_t nexts[kRounds];
    IG_UNROLL for (int k = 0; k < kRounds; k++) {
      entries[k] = k * kWarpSize < left ? own[int64_t{k} * kWarpSize] : 0;
      nexts[k] = k * kWarpSize + 1 < left ? own[k * kWarpSize + 1] : 0;
    }
    uint32_t open_segment = find_segment_begin(deal.warp_begin());
    Term found[kRounds];
    IG_UNROLL for (int k = 0; k < kRounds; k++) {
      found[k] = term_of(params_, format_.holds_values ? deal.index(k) : position_of(entries[k]));
    }
    if (format_.per_element) {
      IG_UNROLL for (int k = 0; k < kRounds; k++) {
        found[k].source += column_of(entries[k]) * params_.tree.from.strides[1];
      }
    }
    const auto first_skipped = static_cast<uint64_t>(params_.tree.problem.table_rows)
                               << format_.id_shift;
    IG_UNROLL for (int k = 0; k < kRounds; k++) {
      const uint32_t index = deal.index(k);
      const bool last = k * kWarpSize + 1 >= left || !share_segment(entries[k], nexts[k]);
      const uint32_t lasts = ptx::ballot(last);
      /* A segment begins just after the nearest lane below that ends one. */
      const auto begin_after = [&](uint32_t lanes) {
        if (lanes == 0) return open_segment;
        return index - thread_lane() + kWarpSize - ptx::count_leading_zeros(lanes);
      };
      const Mark mark = Mark::of(index - begin_after(lasts & earlier_lanes()), last);
      found[k].mark = entries[k] < first_skipped ? mark : Mark{};
      open_segment = begin_after(lasts);
    }
    if (params_.takes == IG_SHARED_ROWS) {
      IG_UNROLL for (int k = 0; k < kRounds; k++) {
        if (found[k].mark.word == lone().word) {
          found[k].mark = {};
        } else if (deal.index(k) < end && entries[k] < first_skipped) {
          store_id(params_.tree.problem.args.ids, position_of(entries[k]), -1);
        }
      }
    }
    IG_UNROLL for (int k = 0; k < kRounds; k++) {
      if (deal.index(k) >= end) continue;
      staged().terms[deal.index(k) - run.begin] = found[k];
      ptx::shared_memory<Shared>().entries[deal.index(k) - run.begin] = entries[k];
    }
  }

  /* The launch before has left only their ids. */
  IG_DEVICE void stage_lone(Run run) const {
    IG_NO_UNROLL for (uint32_t at = ptx::thread_index(); at < run.length(); at += kThreads) {
      const int64_t id = load_integer(params_.tree.problem.args.ids, run.begin + at);
      const Term term = term_of(params_, run.begin + at);
      staged().terms[at] = {term.source, term.weight, id < 0 ? Mark{} : lone()};
      ptx::shared_memory<Shared>().entries[at] = static_cast<uint64_t>(id) << format_.id_shift;
    }
  }

  /* The first entry of the segment that holds `index`: a search with a probe in each lane. */
  IG_DEVICE uint32_t find_segment_begin(uint32_t index) const {
    const uint64_t entry = params_.entries[index];
    uint32_t inside = index;
    for (uint32_t step = 1, unknown = index; unknown > 0; step = (unknown + 31) / kWarpSize) {
      /* The first round looks close by, where most segments begin. */
      const uint32_t back = (thread_lane() + 1) * step;
      const bool same =
          share_segment(entry, params_.entries[inside - lesser(back, unknown)]) && back <= unknown;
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
    leaves.sum(Run{0, tree.count}, params.chunks, ptx::block_index(), ptx::block_count(), 0);
  }
};

}  // namespace

IG_ROW_TYPE_PAIRS(IG_ROW_KERNELS, ig_sorted_sums)

}  // namespace ig::rows
