/* Scatter-add's short path, sm_80 and later: one launch in place of the sort.
 * Blocks: each reads all the ids, and keeps those of one class, which is an id's low bits. The rest
 *         of an id is one digit, so one pass brings each row's entries together.
 * Order:  classes ascend, then digits, then places in `ids`. Skipped entries come last. */
#include "bwd/scatter/digits.cuh"
#include "bwd/scatter/entries.cuh"
#include "bwd/scatter/keys.cuh"
#include "bwd/scatter/scatter.h"
#include "core/rows/tree.cuh"

namespace ig::rows {
namespace {

constexpr int kThreads = IG_ROWS_THREADS;
constexpr int kRounds = IG_GROUP_MOST_IDS / kThreads;

constexpr int kDigitBits = IG_GROUP_DIGIT_BITS;
constexpr int kDigits = 1 << kDigitBits;

/* An entry of the block's class, in the list of the warp that read it. */
struct Member {
  static constexpr int kRankShift = kDigitBits + 14;
  static_assert(IG_GROUP_MOST_IDS << kDigitBits == 1 << kRankShift);
  uint32_t word;

  IG_DEVICE uint32_t digit() const { return word % kDigits; }
  IG_DEVICE uint32_t index() const { return (word >> kDigitBits) % IG_GROUP_MOST_IDS; }
  IG_DEVICE uint32_t rank_in_warp() const { return word >> kRankShift; }
};

struct Shared {
  DigitRanks<kDigitBits> ranks;
  Member members[kThreads / kWarpSize][kRounds * kWarpSize];
  BlockScan<kThreads> scan;
  uint16_t starts[kDigits];
  uint32_t in_lower_classes, kept;
};
static_assert(sizeof(Shared) <= 99 * size_t{1024}, "the least that a GPU gives a block");

/* Lists the warp's entries of a class, in order, and returns how many there are. It also counts
 * the block's entries of lower classes and of all, which a barrier must then publish. */
IG_DEVICE uint32_t list_members(const ig_scatter_group_params &params, const Deal &deal,
                                const uint32_t (&keys)[kRounds], uint32_t own_class) {
  auto &shared = ptx::shared_memory<Shared>();
  Member *members = shared.members[warp_index()];
  uint32_t listed = 0;
  uint32_t tallies = 0; /* 16 bits each */
  IG_UNROLL for (uint32_t k = 0; k < kRounds; k++) {
    /* A skipped entry is in a class above all the others. */
    const uint32_t its_class = keys[k] & (1U << 31 | ((1U << params.class_bits) - 1));
    const uint32_t own = ptx::ballot(its_class == own_class);
    const Member member = {(keys[k] >> params.class_bits) + (deal.index(k) << kDigitBits)};
    Member &place = members[listed + ptx::count_ones(own & earlier_lanes())];
    if (its_class == own_class) place = member;
    listed += ptx::count_ones(own);
    tallies += (its_class < own_class ? 1 : 0) + (keys[k] != kNoKey ? 0x10000 : 0);
  }
  tallies = shared.scan.over_threads(tallies).total;
  if (ptx::thread_index() == 0) {
    shared.in_lower_classes = tallies & 0xffff;
    shared.kept = tallies >> 16;
  }
  return listed;
}

IG_DEVICE void place_members(const ig_scatter_group_params &params, uint32_t listed,
                             uint32_t own_class) {
  auto &shared = ptx::shared_memory<Shared>();
  Member *members = shared.members[warp_index()];
  const int thread = ptx::thread_index();
  shared.ranks.clear(kDigitBits);
  IG_NO_UNROLL for (uint32_t first = 0; first < listed; first += kWarpSize) {
    Member &member = members[first + thread_lane()];
    member.word += shared.ranks.count(member.digit(), first + thread_lane() < listed)
                   << Member::kRankShift;
  }
  ptx::sync_block();
  const uint32_t total = shared.ranks.settle(thread, thread < kDigits);
  const uint32_t start = shared.in_lower_classes + shared.scan.over_threads(total).before;
  if (thread < kDigits) shared.starts[thread] = static_cast<uint16_t>(start);
  ptx::sync_block();

  IG_NO_UNROLL for (uint32_t at = thread_lane(); at < listed; at += kWarpSize) {
    const Member member = members[at];
    const uint32_t rank = shared.ranks.rank(member.digit(), member.rank_in_warp());
    const uint32_t place = shared.starts[member.digit()] + rank;
    const uint64_t id = member.digit() << params.class_bits | own_class;
    params.entries[place] = id << params.job.format.id_shift | member.index();
  }
  ptx::sync_warp();
}

IG_DEVICE void group(const ig_scatter_group_params &params) {
  follow_previous_kernel();
  const ig_sort_job &job = params.job;
  IG_NO_UNROLL for (int own = ptx::block_index(); own >> params.class_bits == 0;
                    own += ptx::block_count()) {
    const Deal deal = Deal::of<kThreads>(0, job.format.count);
    uint32_t keys[kRounds];
    load_keys(job.problem, deal, keys);
    if (own == ptx::block_index()) {
      prefetch_values(job);
      check_ids(job.problem, job.faults, ptx::thread_index(), kThreads);
    }
    place_members(params, list_members(params, deal, keys, own), own);
  }
  clear_node_counts(job.node_counts);
  for (uint32_t place = ptx::shared_memory<Shared>().kept + grid_thread_index(kThreads);
       place < job.format.count; place += ptx::block_count() * kThreads) {
    params.entries[place] = static_cast<uint64_t>(job.problem.table_rows) << job.format.id_shift;
  }
}

}  // namespace

IG_KERNEL(ig_scatter_group, ig_scatter_group_params, kThreads, 1, sizeof(Shared), group);

}  // namespace ig::rows
