/* Finds the bag of each entry. Blocks share out the entries and search the offsets, so neither a
 * long bag nor many empty ones hold one of them up. */
#ifndef IG_CORE_ROWS_BAGS_CUH
#define IG_CORE_ROWS_BAGS_CUH

#include "core/rows/bags.h"
#include "core/rows/block.cuh"

namespace ig::rows {

/* The first bad one of this thread's share of `bags`, or else the number of all bags. */
template <int kThreads>
IG_DEVICE uint32_t first_bad_bag(const ig_rows_problem &problem, Run bags, uint32_t *faults) {
  constexpr int kBatch = 4;
  const ig_tensor &offsets = problem.args.offsets;
  auto found = static_cast<uint32_t>(problem.bags);
  IG_NO_UNROLL
  for (uint32_t first = bags.begin + ptx::thread_index(); first < bags.end;
       first += kBatch * kThreads) {
    const auto bag = [&](int k) { return lesser(first + k * kThreads, bags.end - 1); };
    int64_t places[2 * kBatch];
    int64_t bounds[2 * kBatch];
    IG_UNROLL for (int i = 0; i < 2 * kBatch; i++) {
      places[i] = (bag(i / 2) + i % 2) * offsets.strides[0];
    }
    load_ids(offsets, places, bounds);
    IG_UNROLL for (int i = 0; i < 2 * kBatch; i += 2) {
      const bool good =
          0 <= bounds[i] && bounds[i] <= bounds[i + 1] && bounds[i + 1] <= problem.count;
      if (!good) found = lesser(found, bag(i / 2));
    }
  }
  report_fault(faults, IG_FAULT_BAD_LENGTH, found < problem.bags);
  return found;
}

IG_DEVICE uint32_t &verdict_at(const ig_rows_problem &problem, const ig_bag_check &check, int copy,
                               int checker) {
  const Run entries = {0, static_cast<uint32_t>(problem.count)};
  return check.verdicts[(entries.part(copy, check.copies).begin + checker) * check.stride];
}

/* What a warp keeps while it sums. Its registers are then full of loads. */
struct BagCursor {
  uint32_t good;   /* the bags before the first bad one */
  Run covered;     /* their entries */
  uint32_t passed; /* the first bag that the warp located last time */
};

template <int kThreads>
struct BagShared {
  BagCursor cursors[kThreads / kWarpSize];
  uint32_t divisors[IG_STAGED_ENTRIES]; /* of the entries located last */
  BlockScan<kThreads> scan;
  Run edges[2]; /* the bags of the first and the last of them */
  Run counted;  /* the bag that was counted whole last */
  uint32_t count;
};

struct BagEntry {
  uint32_t index;
  int64_t id;
  float weight;
  uint32_t bag;
  Run span;         /* its bag's entries; empty if it is in none */
  uint32_t divisor; /* 1 without bag_mean */
  bool is_summed;   /* it is in a bag, and its id is neither padding nor bad */
};

/* For a whole block. Without offsets each entry is a bag. */
template <int kThreads>
class Bags {
 public:
  IG_DEVICE Bags(const ig_rows_problem &problem, const ig_bag_check &check,
                 BagShared<kThreads> &shared)
      : problem_(problem), faults_(check.faults), shared_(shared) {
    auto good = static_cast<uint32_t>(problem.bags);
    Run covered = {0, good};
    if (has_offsets()) {
      if (check.checkers == 0) {
        good = first_bad_bag<kThreads>(problem, covered, faults_);
      } else if (ptx::thread_index() < check.checkers) {
        const int copy = check.copies > 1 ? ptx::block_index() : 0;
        good = verdict_at(problem, check, copy, ptx::thread_index());
      }
      good = shared.scan.least(good);
      covered = good > 0 ? Run{offset(0), offset(good)} : Run{0, 0};
    }
    if (ptx::thread_index() == 0) shared.counted = {}, shared.count = 0;
    if (thread_lane() == 0) cursor() = {good, covered, 0};
    ptx::sync_warp();
  }

  IG_DEVICE bool is_empty(uint32_t bag) const {
    return bag >= cursor().good || offset(bag) == offset(bag + 1);
  }

  /* By a whole warp: the first entry of the bag that holds this one, if any does. */
  IG_DEVICE uint32_t bag_begin(uint32_t entry) const {
    return cursor().covered.holds(entry) ? offset(find(entry)) : entry;
  }

  /* Calls visit(BagEntry) for up to IG_STAGED_ENTRIES, and reports bad ids. A barrier must come
   * between two calls, and their runs are those of Run::for_parts, in which each warp moves on. */
  template <typename Visit>
  IG_DEVICE void locate(Run run, const Visit &visit) {
    const Deal deal = Deal::of<kThreads>(run.begin, run.length());
    const Run own = {lesser(deal.warp_begin(), run.end), lesser(deal.warp_end(), run.end)};
    BagEntry entries[kRounds] = {};
    if (own.length() > 0) read(deal, own, entries);
    const ig_rows &args = problem_.args;
    if (args.bag_mean && args.has_padding_id) count_unpadded(run, deal, own, entries);
    bool saw_bad_id = false;
    IG_UNROLL for (int k = 0; k < kRounds; k++) {
      if (!own.holds(deal.index(k))) break;
      BagEntry &entry = entries[k];
      entry.index = deal.index(k);
      if (!args.has_padding_id) entry.divisor = entry.span.length();
      if (!args.bag_mean) entry.divisor = 1;
      entry.is_summed = entry.span.length() > 0 && is_summed(problem_, entry.id);
      saw_bad_id |= entry.span.length() > 0 && is_bad(problem_, entry.id);
      shared_.divisors[entry.index - run.begin] = entry.divisor;
      visit(entry);
    }
    report_bad_ids(faults_, saw_bad_id);
  }

 private:
  static constexpr int kRounds = IG_STAGED_ENTRIES / kThreads;

  IG_DEVICE BagCursor &cursor() const { return shared_.cursors[warp_index()]; }

  IG_DEVICE bool has_offsets() const { return problem_.args.offsets.ndim != 0; }

  /* A good bag's offsets fit their low words. */
  IG_DEVICE uint32_t offset(uint32_t bag) const {
    const ig_tensor &offsets = problem_.args.offsets;
    const int64_t stride = offsets.strides[0] * (offsets.dtype == IG_I64 ? 2 : 1);
    return static_cast<const uint32_t *>(offsets.data)[bag * stride];
  }

  /* The bag of a covered entry, which is not before `bag`. The lanes probe bags `step` apart, a
   * power of 32. The step grows until a probe is past the entry, and then shrinks. */
  IG_DEVICE uint32_t find(uint32_t entry, uint32_t bag, uint32_t step) const {
    constexpr uint32_t kLongestStep = 1 << 25;
    const uint32_t good = cursor().good;
    IG_NO_UNROLL for (bool bounded = false; step > 0;) {
      const uint32_t probe = bag + thread_lane() * step;
      const uint32_t begun = ptx::ballot(probe < good && offset(probe) <= entry);
      bag += (ptx::count_ones(begun) - 1) * step;
      bounded |= begun != UINT32_MAX;
      step = bounded ? step / kWarpSize : lesser(step * kWarpSize, kLongestStep);
    }
    return bag;
  }

  IG_DEVICE uint32_t find(uint32_t entry) const {
    return find(entry, 0, 1U << lesser((31 - ptx::count_leading_zeros(cursor().good)) / 5 * 5, 25));
  }

  /* Fills in the ids, weights, bags and spans of a warp's entries. */
  IG_DEVICE void read(const Deal &deal, Run own, BagEntry (&entries)[kRounds]) {
    int64_t places[kRounds];
    int64_t ids[kRounds];
    IG_UNROLL for (int k = 0; k < kRounds; k++) {
      const uint32_t index = lesser(deal.index(k), own.end - 1);
      places[k] = index * problem_.args.ids.strides[0];
      entries[k].weight = load_weight(problem_.args.weights, index);
      if (!has_offsets()) entries[k].bag = index, entries[k].span = {index, index + 1};
    }
    load_ids(problem_.args.ids, places, ids);
    IG_UNROLL for (int k = 0; k < kRounds; k++) entries[k].id = ids[k];

    const auto [good, covered, passed] = cursor();
    const Run inside = {greater(own.begin, covered.begin), lesser(own.end, covered.end)};
    if (!has_offsets() || inside.begin >= inside.end) return;
    const uint32_t low = passed > 0 ? find(inside.begin, passed, kWarpSize) : find(inside.begin);
    const uint32_t high = find(inside.end - 1, low, 1);
    ptx::sync_warp();
    if (thread_lane() == 0) cursor().passed = low;
    IG_UNROLL for (BagEntry &entry : entries) entry.bag = low;
    IG_NO_UNROLL
    for (uint32_t step = 1U << (32 - ptx::count_leading_zeros(high - low)) >> 1; step > 0;
         step /= 2) {
      IG_UNROLL for (int k = 0; k < kRounds; k++) {
        const uint32_t further = lesser(entries[k].bag + step, high);
        if (offset(further) <= deal.index(k)) entries[k].bag = further;
      }
    }
    IG_UNROLL for (int k = 0; k < kRounds; k++) {
      const Run span = {offset(entries[k].bag), offset(entries[k].bag + 1)};
      if (inside.holds(deal.index(k))) entries[k].span = span;
    }
  }

  /* A block that stays within one long bag counts it once. */
  IG_DEVICE uint32_t count_whole(Run span) {
    if (span.begin == shared_.counted.begin && span.end == shared_.counted.end)
      return shared_.count;
    constexpr int kBatch = 4;
    uint32_t own = 0;
    IG_NO_UNROLL
    for (uint32_t first = span.begin + ptx::thread_index(); first < span.end;
         first += kBatch * kThreads) {
      int64_t places[kBatch];
      int64_t ids[kBatch];
      IG_UNROLL for (int k = 0; k < kBatch; k++) {
        places[k] = lesser(first + k * kThreads, span.end - 1) * problem_.args.ids.strides[0];
      }
      load_ids(problem_.args.ids, places, ids);
      IG_UNROLL for (int k = 0; k < kBatch; k++) {
        own += first + k * kThreads < span.end && ids[k] != problem_.args.padding_id ? 1 : 0;
      }
    }
    /* Slower warps may still be reading the last count, until the scan's barrier. */
    const uint32_t count = shared_.scan.over_threads(own).total;
    if (ptx::thread_index() == 0) shared_.counted = span, shared_.count = count;
    ptx::sync_block();
    return count;
  }

  /* Each bag is tallied at its first entry, but for the two that may reach beyond the run. */
  IG_DEVICE void count_unpadded(Run run, const Deal &deal, Run own, BagEntry (&entries)[kRounds]) {
    IG_UNROLL for (int k = 0; k < kRounds; k++) {
      if (!own.holds(deal.index(k))) break;
      shared_.divisors[deal.index(k) - run.begin] = 0;
      if (deal.index(k) == run.begin) shared_.edges[0] = entries[k].span;
      if (deal.index(k) == run.end - 1) shared_.edges[1] = entries[k].span;
    }
    ptx::sync_block();
    const auto tally = [&](const BagEntry &entry) {
      return &shared_.divisors[greater(entry.span.begin, run.begin) - run.begin];
    };
    IG_UNROLL for (const BagEntry &entry : entries) {
      if (entry.span.length() > 0 && !is_padding(problem_, entry.id))
        ptx::atomic_add(tally(entry), 1);
    }
    ptx::sync_block();
    IG_UNROLL for (BagEntry &entry : entries) entry.divisor = *tally(entry);
    IG_NO_UNROLL for (const Run &edge : shared_.edges) {
      const uint32_t whole = count_whole(edge);
      IG_UNROLL for (BagEntry &entry : entries) {
        if (entry.span.end == edge.end) entry.divisor = whole;
      }
    }
    ptx::sync_block();
  }

  const ig_rows_problem &problem_;
  uint32_t *const faults_;
  BagShared<kThreads> &shared_;
};

}  // namespace ig::rows
#endif
