/* One pass of a stable radix sort, sm_80 and later.
 * Blocks: each owns a run of entries. None waits for another.
 * Count:  how often each digit occurs in the block's run.
 * Scan:   how often it occurs in the earlier blocks, and in all.
 * Place:  an entry goes after all those with a lower digit, and after the earlier ones with its
 *         own. A chunk is first ordered in shared memory, so that neighbours are stored together.
 * Atomics only count, so timing changes nothing. */
#include "bwd/scatter/digits.cuh"
#include "bwd/scatter/sort.h"
#include "core/rows/tree.cuh"

namespace ig::rows {
namespace {

constexpr int kThreads = IG_ROWS_THREADS;
constexpr int kDigits = IG_SORT_DIGITS;
static_assert(kDigits == kThreads, "a thread stands for each digit");
constexpr int kBatch = 8; /* entries that a thread has in flight */
constexpr uint32_t kChunk = kBatch * kThreads;

struct Counts {
  uint32_t of_digit[kDigits];
};

struct PlaceShared {
  union {
    DigitRanks<IG_SORT_DIGIT_BITS> ranks;
    uint64_t ordered[kChunk];
  };
  Counts earlier, later; /* than the block's run, which counts as later */
  Counts starts;         /* in the chunk */
  Counts shifts;         /* from there to the output */
  BlockScan<kThreads> scan;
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
      const uint32_t index = lesser(first + k * step, end - 1);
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
      const bool kept = is_summed(problem, ids[k]);
      entries[k] |= static_cast<uint64_t>(kept ? ids[k] : problem.table_rows) << format.id_shift;
    }
  } else {
    IG_UNROLL
    for (int k = 0; k < kBatch; k++) entries[k] = pass.from[lesser(first + k * step, end - 1)];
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

IG_DEVICE bool has_digit(const ig_sort_pass &pass) { return ptx::thread_index() >> pass.bits == 0; }

IG_DEVICE Run block_run(const ig_sort_pass &pass) {
  const uint32_t begin = ptx::block_index() * pass.block_entries;
  return {begin, lesser(begin + pass.block_entries, pass.job.format.count)};
}

template <bool kFromIds>
IG_DEVICE void count(const ig_sort_pass &pass) {
  auto &counts = ptx::shared_memory<Counts>();
  const int thread = ptx::thread_index();
  counts.of_digit[thread] = 0;
  ptx::sync_block();
  follow_previous_kernel();
  const Run run = block_run(pass);
  count_digits<kFromIds>(pass, run.begin + thread, kThreads, run.end, counts);
  ptx::sync_block();
  if (has_digit(pass)) {
    pass.block_counts[thread * IG_SORT_MOST_BLOCKS + ptx::block_index()] = counts.of_digit[thread];
  }
}

/* A warp takes a digit. */
IG_DEVICE void scan(const ig_sort_pass &pass) {
  constexpr int kEach = IG_SORT_MOST_BLOCKS / kWarpSize;
  follow_previous_kernel();
  for (int digit = grid_thread_index(IG_SORT_SCAN_THREADS) / kWarpSize; digit >> pass.bits == 0;
       digit += ptx::block_count() * (IG_SORT_SCAN_THREADS / kWarpSize)) {
    auto &own = reinterpret_cast<Vector<uint32_t, kEach> *>(
        pass.block_counts)[digit * kWarpSize + thread_lane()];
    Vector<uint32_t, kEach> counts = own;
    uint32_t sum = 0;
    IG_UNROLL for (int k = 0; k < kEach; k++) {
      const uint32_t seen = thread_lane() * kEach + k < pass.blocks ? counts.at[k] : 0;
      counts.at[k] = sum;
      sum += seen;
    }
    const uint32_t through = sum_through_lane(sum);
    IG_UNROLL for (uint32_t &earlier : counts.at) earlier += through - sum;
    own = counts;
    if (thread_lane() == kWarpSize - 1)
      pass.block_counts[(IG_SORT_MOST_BLOCKS << pass.bits) + digit] = through;
  }
}

/* Where the block's first entry goes whose digit is this thread's index. */
template <bool kFromIds>
IG_DEVICE uint32_t first_place(const ig_sort_pass &pass, PlaceShared &shared) {
  const int thread = ptx::thread_index();
  uint32_t earlier = 0;
  uint32_t total = 0;
  if (pass.block_counts == nullptr) {
    const uint32_t begin = block_run(pass).begin;
    count_digits<kFromIds>(pass, thread, kThreads, begin, shared.earlier);
    count_digits<kFromIds>(pass, begin + thread, kThreads, pass.job.format.count, shared.later);
    ptx::sync_block();
    earlier = shared.earlier.of_digit[thread];
    total = earlier + shared.later.of_digit[thread];
  } else if (has_digit(pass)) {
    earlier = pass.block_counts[thread * IG_SORT_MOST_BLOCKS + ptx::block_index()];
    total = pass.block_counts[(IG_SORT_MOST_BLOCKS << pass.bits) + thread];
  }
  return shared.scan.over_threads(total).before + earlier;
}

/* Returns whether it met a bad id. `next` is the next free place of this thread's digit. */
template <bool kFromIds>
IG_DEVICE bool place_chunk(const ig_sort_pass &pass, PlaceShared &shared, Run chunk,
                           uint32_t &next) {
  const int thread = ptx::thread_index();
  const Deal deal = Deal::of<kThreads>(chunk.begin, chunk.end - chunk.begin);
  const uint32_t end = lesser(chunk.end, deal.index(deal.rounds));
  uint64_t entries[kBatch];
  const bool saw_bad_id = load_entries<kFromIds>(pass, deal.first, kWarpSize, end, entries);
  shared.ranks.clear(pass.bits);
  uint32_t places[kBatch];
  IG_UNROLL for (int k = 0; k < kBatch; k++) {
    places[k] = shared.ranks.count(digit_of(pass, entries[k]), deal.index(k) < end);
  }
  ptx::sync_block();
  const uint32_t total = has_digit(pass) ? shared.ranks.settle(thread) : 0;
  const uint32_t start = shared.scan.over_threads(total).before;
  shared.starts.of_digit[thread] = start;
  shared.shifts.of_digit[thread] = next - start;
  next += total;
  ptx::sync_block();
  IG_UNROLL for (int k = 0; k < kBatch; k++) {
    const uint32_t digit = digit_of(pass, entries[k]);
    places[k] = shared.starts.of_digit[digit] + shared.ranks.rank(digit, places[k]);
  }
  ptx::sync_block();
  IG_UNROLL for (int k = 0; k < kBatch; k++) {
    if (deal.index(k) < end) shared.ordered[places[k]] = entries[k];
  }
  ptx::sync_block();
  for (uint32_t place = thread; place < chunk.end - chunk.begin; place += kThreads) {
    const uint64_t entry = shared.ordered[place];
    pass.to[place + shared.shifts.of_digit[digit_of(pass, entry)]] = entry;
  }
  ptx::sync_block();
  return saw_bad_id;
}

template <bool kFromIds>
IG_DEVICE void place(const ig_sort_pass &pass) {
  auto &shared = ptx::shared_memory<PlaceShared>();
  const int thread = ptx::thread_index();
  shared.earlier.of_digit[thread] = shared.later.of_digit[thread] = 0;
  ptx::sync_block();
  follow_previous_kernel();
  uint32_t next = first_place<kFromIds>(pass, shared);
  const Run run = block_run(pass);
  bool saw_bad_id = false;
  IG_NO_UNROLL for (uint32_t first = run.begin; first < run.end; first += kChunk) {
    saw_bad_id |=
        place_chunk<kFromIds>(pass, shared, {first, lesser(first + kChunk, run.end)}, next);
  }
  if constexpr (kFromIds) {
    report_bad_ids(pass.job.faults, saw_bad_id);
    clear_node_counts(pass.job.node_counts);
  }
}

}  // namespace

IG_KERNEL(ig_sort_count_ids, ig_sort_pass, kThreads, 1, sizeof(Counts), count<true>);
IG_KERNEL(ig_sort_count_entries, ig_sort_pass, kThreads, 1, sizeof(Counts), count<false>);
IG_KERNEL(ig_sort_scan, ig_sort_pass, IG_SORT_SCAN_THREADS, 1, 0, scan);
IG_KERNEL(ig_sort_place_ids, ig_sort_pass, kThreads, 1, sizeof(PlaceShared), place<true>);
IG_KERNEL(ig_sort_place_entries, ig_sort_pass, kThreads, 1, sizeof(PlaceShared), place<false>);

}  // namespace ig::rows
