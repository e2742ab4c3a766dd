/* One pass of a stable radix sort, sm_80 and later.
 * Blocks: they take tiles of the entries in turn, so that what they store at one time lies side by
 *         side, and fills its sectors. None waits for another.
 * Count:  how often each digit occurs in a tile.
 * Scan:   how often it occurs in the earlier tiles, and in all.
 * Place:  an entry goes after all those with a lower digit, and after the earlier ones with its
 *         own. A chunk is first ordered in shared memory, so that neighbours are stored together.
 * Atomics only count, so timing changes nothing. */
#include "bwd/scatter/digits.cuh"
#include "bwd/scatter/entries.cuh"
#include "core/rows/tree.cuh"

namespace ig::rows {
namespace {

constexpr int kThreads = IG_ROWS_THREADS;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kDigits = IG_SORT_DIGITS;
static_assert(kDigits == kThreads, "a thread stands for each digit");
constexpr uint32_t kChunk = IG_SORT_CHUNK;
constexpr int kBatch = kChunk / kThreads; /* entries that a thread has in flight */

struct Counts {
  uint32_t of_digit[kDigits];
};

struct ScanShared {
  uint32_t sums[kWarps][kWarpSize + 1]; /* a column lies in every bank */
};

struct PlaceShared {
  union {
    DigitRanks<IG_SORT_DIGIT_BITS> ranks;
    uint64_t ordered[kChunk];
  };
  Counts earlier, later; /* than the block's tile, which counts as later */
  Counts starts;         /* in the chunk */
  Counts shifts;         /* from there to the output */
  BlockScan<kThreads> scan_of_all, scan_of_chunk;
};

IG_DEVICE uint32_t digit_of(const ig_sort_pass &pass, uint64_t entry) {
  return static_cast<uint32_t>(entry >> pass.shift) & ((1U << pass.bits) - 1);
}

template <bool kFromIds, int kRounds>
IG_DEVICE void count_rounds(const ig_sort_pass &pass, uint32_t first, uint32_t end,
                            Counts &counts) {
  uint64_t entries[kRounds];
  load_entries<kFromIds, false>(pass, Rounds{first, kThreads, end}, entries);
  IG_UNROLL for (int k = 0; k < kRounds; k++) {
    if (first + k * kThreads < end)
      ptx::atomic_add(&counts.of_digit[digit_of(pass, entries[k])], 1);
  }
}

/* By the whole block. */
template <bool kFromIds>
IG_DEVICE void count_digits(const ig_sort_pass &pass, Run run, Counts &counts) {
  IG_NO_UNROLL for (uint32_t first = run.begin; first < run.end; first += kChunk) {
    if (run.end - first <= kThreads) {
      count_rounds<kFromIds, 1>(pass, first + ptx::thread_index(), run.end, counts);
    } else {
      count_rounds<kFromIds, kBatch>(pass, first + ptx::thread_index(), run.end, counts);
    }
  }
}

IG_DEVICE bool has_digit(const ig_sort_pass &pass) { return ptx::thread_index() >> pass.bits == 0; }

IG_DEVICE Run tile_run(const ig_sort_pass &pass, int tile) {
  const uint32_t begin = tile * pass.tile_entries;
  return {begin, lesser(begin + pass.tile_entries, pass.job.format.count)};
}

IG_DEVICE uint32_t &tile_count(const ig_sort_pass &pass, int tile, int digit) {
  return pass.tile_counts[(tile << pass.bits) + digit];
}

/* Starts a tile's first chunk towards L2, while the block works on the one before. */
template <bool kFromIds>
IG_DEVICE void prefetch_tile(const ig_sort_pass &pass, int tile) {
  if (tile >= pass.tiles || (kFromIds && pass.job.format.per_element)) return;
  const Run run = tile_run(pass, tile);
  const uint32_t index = lesser(run.begin + ptx::thread_index() * kBatch, run.end - 1);
  if constexpr (kFromIds) {
    const ig_tensor &ids = pass.job.problem.args.ids;
    const int64_t stride = ids.strides[0] * (ids.dtype == IG_I64 ? 2 : 1);
    ptx::prefetch_near(static_cast<const uint32_t *>(ids.data) + index * stride);
  } else {
    ptx::prefetch_near(pass.from + index);
  }
}

template <bool kFromIds>
IG_DEVICE void count(const ig_sort_pass &pass) {
  auto &counts = ptx::shared_memory<Counts>();
  const int thread = ptx::thread_index();
  follow_previous_kernel();
  IG_NO_UNROLL for (int tile = ptx::block_index(); tile < pass.tiles; tile += ptx::block_count()) {
    counts.of_digit[thread] = 0;
    ptx::sync_block();
    prefetch_tile<kFromIds>(pass, tile + ptx::block_count());
    count_digits<kFromIds>(pass, tile_run(pass, tile), counts);
    ptx::sync_block();
    if (has_digit(pass)) tile_count(pass, tile, thread) = counts.of_digit[thread];
  }
}

/* A lane takes a digit, and a warp a run of the tiles, kTiles at a time. */
template <int kTiles>
IG_DEVICE void scan_digits(const ig_sort_pass &pass) {
  static_assert(IG_SORT_SCAN_DIGITS == kWarpSize && kWarps == kWarpSize);
  auto &sums = ptx::shared_memory<ScanShared>().sums;
  const Run own = Run{0, static_cast<uint32_t>(pass.tiles)}.part(warp_index(), kWarps);
  const int lane = thread_lane();
  follow_previous_kernel();
  IG_NO_UNROLL
  for (int first = ptx::block_index() * kWarpSize; first >> pass.bits == 0;
       first += ptx::block_count() * kWarpSize) {
    const int digit = first + lane;
    const bool exists = digit >> pass.bits == 0;
    const auto begin = static_cast<int>(own.begin);
    const int end = exists ? static_cast<int>(own.end) : begin;
    uint32_t seen[kTiles] = {};
    const auto load = [&](int tile) {
      IG_UNROLL for (int k = 0; k < kTiles; k++) {
        seen[k] = tile + k < end ? tile_count(pass, tile + k, digit) : 0;
      }
    };
    uint32_t sum = 0;
    IG_NO_UNROLL for (int tile = begin; tile < end; tile += kTiles) {
      load(tile);
      IG_UNROLL for (const uint32_t count : seen) sum += count;
    }
    sums[warp_index()][lane] = sum;
    ptx::sync_block();
    sums[lane][warp_index()] = sum_through_lane(sums[lane][warp_index()]);
    ptx::sync_block();
    uint32_t earlier = sums[warp_index()][lane] - sum;
    IG_NO_UNROLL for (int tile = begin; tile < end; tile += kTiles) {
      if (end - begin > kTiles) load(tile);
      IG_UNROLL for (int k = 0; k < kTiles; k++) {
        if (tile + k < end) tile_count(pass, tile + k, digit) = earlier;
        earlier += seen[k];
      }
    }
    if (exists && warp_index() == kWarps - 1) tile_count(pass, pass.tiles, digit) = earlier;
  }
}

IG_DEVICE void scan(const ig_sort_pass &pass) {
  constexpr int kFew = 4;
  constexpr int kMany = 12;
  if (pass.tiles <= kFew * kWarps) {
    scan_digits<kFew>(pass);
  } else {
    scan_digits<kMany>(pass);
  }
}

/* How often a digit occurs before some entry, and in all. */
struct Tally {
  uint32_t earlier, total;
};

/* Of the digit that is this thread's index, at the start of a tile. */
template <bool kFromIds>
IG_DEVICE Tally find_tally(const ig_sort_pass &pass, int tile, PlaceShared &shared) {
  const int thread = ptx::thread_index();
  if (pass.tile_counts != nullptr) {
    if (!has_digit(pass)) return {};
    return {tile_count(pass, tile, thread), tile_count(pass, pass.tiles, thread)};
  }
  shared.earlier.of_digit[thread] = shared.later.of_digit[thread] = 0;
  ptx::sync_block();
  const uint32_t begin = tile_run(pass, tile).begin;
  count_digits<kFromIds>(pass, Run{0, begin}, shared.earlier);
  count_digits<kFromIds>(pass, Run{begin, pass.job.format.count}, shared.later);
  ptx::sync_block();
  const uint32_t earlier = shared.earlier.of_digit[thread];
  return {earlier, earlier + shared.later.of_digit[thread]};
}

/* Returns whether it met a bad id. It moves `tally` on to the end of the chunk. */
template <bool kFromIds, int kRounds>
IG_DEVICE bool place_chunk(const ig_sort_pass &pass, PlaceShared &shared, Run chunk, Tally &tally) {
  const int thread = ptx::fresh_thread_index();
  const Deal deal = Deal::of<kThreads>(chunk.begin, chunk.end - chunk.begin);
  const uint32_t end = lesser(chunk.end, deal.index(deal.rounds));
  uint64_t entries[kRounds];
  const bool saw_bad_id =
      load_entries<kFromIds, true>(pass, Rounds{deal.first, kWarpSize, end}, entries);
  shared.ranks.clear(pass.bits);
  uint32_t places[kRounds];
  IG_UNROLL for (int k = 0; k < kRounds; k++) {
    places[k] = shared.ranks.count(digit_of(pass, entries[k]), deal.index(k) < end);
  }
  /* This has the barrier that settling needs. */
  const uint32_t next = shared.scan_of_all.over_threads(tally.total).before + tally.earlier;
  const uint32_t total = shared.ranks.settle(thread, has_digit(pass));
  const uint32_t start = shared.scan_of_chunk.over_threads(total).before;
  shared.starts.of_digit[thread] = start;
  shared.shifts.of_digit[thread] = next - start;
  tally.earlier += total;
  ptx::sync_block();
  IG_UNROLL for (int k = 0; k < kRounds; k++) {
    const uint32_t digit = digit_of(pass, entries[k]);
    places[k] = shared.starts.of_digit[digit] + shared.ranks.rank(digit, places[k]);
  }
  ptx::sync_block();
  IG_UNROLL for (int k = 0; k < kRounds; k++) {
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
  /* A prefetch changes nothing, so it need not wait for the launch before. */
  if constexpr (kFromIds) prefetch_values(pass.job);
  follow_previous_kernel();
  bool saw_bad_id = false;
  IG_NO_UNROLL for (int tile = ptx::block_index(); tile < pass.tiles; tile += ptx::block_count()) {
    Tally tally = find_tally<kFromIds>(pass, tile, shared);
    prefetch_tile<kFromIds>(pass, tile + ptx::block_count());
    const Run run = tile_run(pass, tile);
    IG_NO_UNROLL for (uint32_t first = run.begin; first < run.end; first += kChunk) {
      const Run chunk = {first, lesser(first + kChunk, run.end)};
      saw_bad_id |= chunk.length() <= kThreads
                        ? place_chunk<kFromIds, 1>(pass, shared, chunk, tally)
                        : place_chunk<kFromIds, kBatch>(pass, shared, chunk, tally);
    }
  }
  if constexpr (kFromIds) {
    report_bad_ids(pass.job.faults, saw_bad_id);
    clear_node_counts(pass.job.node_counts);
  }
}

}  // namespace

IG_KERNEL(ig_sort_count_ids, ig_sort_pass, kThreads, 1, sizeof(Counts), count<true>);
IG_KERNEL(ig_sort_count_entries, ig_sort_pass, kThreads, 1, sizeof(Counts), count<false>);
IG_KERNEL(ig_sort_scan, ig_sort_pass, kThreads, 1, sizeof(ScanShared), scan);
IG_KERNEL(ig_sort_place_ids, ig_sort_pass, kThreads, 1, sizeof(PlaceShared), place<true>);
IG_KERNEL(ig_sort_place_entries, ig_sort_pass, kThreads, 1, sizeof(PlaceShared), place<false>);

}  // namespace ig::rows
