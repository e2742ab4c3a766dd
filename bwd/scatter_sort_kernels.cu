/* One pass of a stable radix sort, sm_80 and later.
 * Blocks: each owns a run of entries, and each of its warps a 32nd of that run. None waits for
 *         another.
 * Count:  how often each digit occurs in the block's run.
 * Place:  an entry goes after all those with a lower digit, and after those with its own digit in
 *         earlier blocks, warps, rounds and lanes. Atomics only count, so timing changes nothing.
 */
#include "bwd/scatter_sort.h"
#include "core/row_access.cuh"

namespace ig::rows {
namespace {

constexpr int kThreads = IG_SORT_THREADS;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kDigits = IG_SORT_DIGITS;
constexpr int kBatch = 8; /* entries that a thread has in flight */

struct Counts {
  uint32_t of_digit[kDigits];
};

struct PlaceShared {
  Counts warps[kWarps]; /* first each warp's counts, then its next free places */
  Counts earlier_blocks, later_blocks;
  uint32_t scan_totals[kWarps];
};

/* Loads entries first, first + step and so on; those at or past `end` repeat the last one.
 * Returns whether it met a bad id. */
template <bool kFromIds>
IG_DEVICE bool load_entries(const ig_sort_pass &pass, uint32_t first, uint32_t step, uint32_t end,
                            uint64_t (&entries)[kBatch]) {
  bool saw_bad_id = false;
  if constexpr (kFromIds) {
    const ig_rows_problem &problem = pass.job.problem;
    const ig_entry_format &format = pass.job.format;
    const auto rows = static_cast<uint32_t>(problem.count);
    int64_t offsets[kBatch];
    IG_UNROLL
    for (int k = 0; k < kBatch; k++) {
      const uint32_t index = least(first + k * step, end - 1);
      entries[k] = index;
      offsets[k] = index * problem.args.ids.strides[0];
    }
    if (format.per_element) {
      IG_UNROLL
      for (int k = 0; k < kBatch; k++) {
        const uint32_t column = static_cast<uint32_t>(entries[k]) / rows;
        const uint32_t row = static_cast<uint32_t>(entries[k]) % rows;
        entries[k] = uint64_t{column} << format.column_shift | row;
        offsets[k] = row * problem.args.ids.strides[0] + column * problem.args.ids.strides[1];
      }
    }
    int64_t ids[kBatch];
    load_ids(problem.args.ids, offsets, ids);
    IG_UNROLL
    for (int k = 0; k < kBatch; k++) {
      saw_bad_id |= is_bad(problem, ids[k]);
      const bool kept = is_in_table(problem, ids[k]) && !is_padding(problem, ids[k]);
      entries[k] |= static_cast<uint64_t>(kept ? ids[k] : problem.table_rows) << format.id_shift;
    }
  } else {
    IG_UNROLL
    for (int k = 0; k < kBatch; k++) entries[k] = pass.from[least(first + k * step, end - 1)];
  }
  return saw_bad_id;
}

IG_DEVICE uint32_t digit_of(const ig_sort_pass &pass, uint64_t entry) {
  return static_cast<uint32_t>(entry >> pass.shift) & ((1U << pass.bits) - 1);
}

/* Adds entries first, first + step and so on, up to `end`. */
template <bool kFromIds>
IG_DEVICE void count_digits(const ig_sort_pass &pass, uint32_t first, uint32_t step, uint32_t end,
                            Counts &counts) {
  IG_NO_UNROLL
  for (; first < end; first += kBatch * step) {
    uint64_t entries[kBatch];
    load_entries<kFromIds>(pass, first, step, end, entries);
    IG_UNROLL
    for (int k = 0; k < kBatch; k++) {
      if (first + k * step < end) ptx::atomic_add(&counts.of_digit[digit_of(pass, entries[k])], 1);
    }
  }
}

struct Run {
  uint32_t begin, end;
};

IG_DEVICE Run block_run(const ig_sort_pass &pass) {
  const uint32_t begin = ptx::block_index() * pass.block_entries;
  return {begin, least(begin + pass.block_entries, pass.job.format.count)};
}

template <bool kFromIds>
IG_DEVICE void count(const ig_sort_pass &pass) {
  auto &counts = ptx::shared_memory<Counts>();
  const int thread = ptx::thread_index();
  if (thread < kDigits) counts.of_digit[thread] = 0;
  ptx::sync_block();
  take_turn();
  const Run run = block_run(pass);
  count_digits<kFromIds>(pass, run.begin + thread, kThreads, run.end, counts);
  ptx::sync_block();
  if (thread < kDigits) {
    pass.block_counts[ptx::block_index() * kDigits + thread] = counts.of_digit[thread];
  }
}

template <bool kFromIds>
IG_DEVICE void count_other_blocks(const ig_sort_pass &pass, PlaceShared &shared) {
  const int thread = ptx::thread_index();
  if (pass.block_counts == nullptr) {
    const Run run = block_run(pass);
    count_digits<kFromIds>(pass, thread, kThreads, run.begin, shared.earlier_blocks);
    count_digits<kFromIds>(pass, run.end + thread, kThreads, pass.job.format.count,
                           shared.later_blocks);
    return;
  }
  constexpr int kStep = kThreads / kDigits;
  constexpr int kCountsInFlight = 16;
  const int digit = thread % kDigits;
  uint32_t earlier = 0;
  uint32_t later = 0;
  for (int first = thread / kDigits; first < ptx::block_count(); first += kCountsInFlight * kStep) {
    IG_UNROLL
    for (int k = 0; k < kCountsInFlight; k++) {
      const int block = first + k * kStep;
      const uint32_t seen =
          block < ptx::block_count() ? pass.block_counts[block * kDigits + digit] : 0;
      earlier += block < ptx::block_index() ? seen : 0;
      later += block > ptx::block_index() ? seen : 0;
    }
  }
  ptx::atomic_add(&shared.earlier_blocks.of_digit[digit], earlier);
  ptx::atomic_add(&shared.later_blocks.of_digit[digit], later);
}

/* The sum of `value` over all earlier threads of the block. */
IG_DEVICE uint32_t sum_before(uint32_t value, uint32_t (&warp_totals)[kWarps]) {
  const int lane = lane_index();
  const int warp = ptx::thread_index() / kWarpSize;
  uint32_t through = value;
  IG_UNROLL
  for (int gap = 1; gap < kWarpSize; gap *= 2) {
    const uint32_t below = ptx::shuffle(through, (lane + kWarpSize - gap) % kWarpSize);
    if (lane >= gap) through += below;
  }
  if (lane == kWarpSize - 1) warp_totals[warp] = through;
  ptx::sync_block();
  for (int other = 0; other < warp; other++) through += warp_totals[other];
  return through - value;
}

IG_DEVICE void turn_counts_into_places(PlaceShared &shared) {
  const int digit = ptx::thread_index();
  uint32_t total = 0;
  if (digit < kDigits) {
    total = shared.earlier_blocks.of_digit[digit] + shared.later_blocks.of_digit[digit];
    IG_UNROLL
    for (const Counts &warp : shared.warps) total += warp.of_digit[digit];
  }
  uint32_t next = sum_before(total, shared.scan_totals);
  if (digit >= kDigits) return;
  next += shared.earlier_blocks.of_digit[digit];
  IG_UNROLL
  for (Counts &warp : shared.warps) {
    const uint32_t own = warp.of_digit[digit];
    warp.of_digit[digit] = next;
    next += own;
  }
}

/* By a whole warp, with an entry in each lane that is `present`. */
IG_DEVICE void place_round(const ig_sort_pass &pass, uint64_t entry, bool present, Counts &places) {
  const uint32_t digit = digit_of(pass, entry);
  uint32_t alike = ptx::ballot(present);
  IG_UNROLL
  for (int bit = 0; bit < IG_SORT_DIGIT_BITS; bit++) {
    const bool set = (digit >> bit & 1) != 0;
    const uint32_t lanes = ptx::ballot(set);
    alike &= set ? lanes : ~lanes;
  }
  const int ahead = ptx::count_ones(alike & ((1U << lane_index()) - 1));
  const uint32_t first_place = places.of_digit[digit];
  ptx::sync_warp();
  if (present) {
    if (ahead == 0) places.of_digit[digit] = first_place + ptx::count_ones(alike);
    pass.to[first_place + ahead] = entry;
  }
  ptx::sync_warp();
}

template <bool kFromIds>
IG_DEVICE void place(const ig_sort_pass &pass) {
  auto &shared = ptx::shared_memory<PlaceShared>();
  const int thread = ptx::thread_index();
  const int lane = lane_index();
  Counts &own = shared.warps[thread / kWarpSize];
  for (int digit = lane; digit < kDigits; digit += kWarpSize) own.of_digit[digit] = 0;
  if (thread < kDigits) {
    shared.earlier_blocks.of_digit[thread] = 0;
    shared.later_blocks.of_digit[thread] = 0;
  }
  ptx::sync_block();
  take_turn();

  const Run run = block_run(pass);
  const uint32_t warp_entries = pass.block_entries / kWarps;
  const uint32_t begin = run.begin + thread / kWarpSize * warp_entries;
  const uint32_t end = least(begin + warp_entries, run.end);
  count_digits<kFromIds>(pass, begin + lane, kWarpSize, end, own);
  count_other_blocks<kFromIds>(pass, shared);
  ptx::sync_block();
  turn_counts_into_places(shared);
  ptx::sync_block();

  bool saw_bad_id = false;
  IG_NO_UNROLL
  for (uint32_t first = begin; first < end; first += kBatch * kWarpSize) {
    uint64_t entries[kBatch];
    saw_bad_id |= load_entries<kFromIds>(pass, first + lane, kWarpSize, end, entries);
    IG_UNROLL
    for (int k = 0; k < kBatch; k++) {
      const uint32_t round = first + k * kWarpSize;
      if (round < end) place_round(pass, entries[k], round + lane < end, own);
    }
  }
  if constexpr (kFromIds) {
    report_bad_ids(pass.job.faults, saw_bad_id);
    if (grid_thread_index(kThreads) < pass.job.counter_count) pass.job.counters[thread] = 0;
  }
}

}  // namespace

IG_KERNEL(ig_sort_count_ids, ig_sort_pass, kThreads, 1, sizeof(Counts), count<true>);
IG_KERNEL(ig_sort_count_entries, ig_sort_pass, kThreads, 1, sizeof(Counts), count<false>);
IG_KERNEL(ig_sort_place_ids, ig_sort_pass, kThreads, 1, sizeof(PlaceShared), place<true>);
IG_KERNEL(ig_sort_place_entries, ig_sort_pass, kThreads, 1, sizeof(PlaceShared), place<false>);

}  // namespace ig::rows
