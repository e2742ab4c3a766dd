/* Scatter-add's short path, sm_80 and later: one launch in place of the sort and the ranking.
 * Blocks: each reads all the ids, and keeps those of one class, which is an id's low bits. The rest
 *         of an id is one digit, so one pass brings each row's entries together.
 * Order:  classes ascend, then digits, then places in `ids`. Skipped entries come last. */
#include "bwd/scatter/digits.cuh"
#include "bwd/scatter/tree.cuh"

namespace ig::rows {
namespace {

constexpr int kThreads = IG_SORT_THREADS;
constexpr int kRounds = IG_GROUP_MOST_IDS / kThreads;
constexpr uint32_t kSkipped = UINT32_MAX;

constexpr int kDigitBits = IG_SORT_DIGIT_BITS;

/* An entry of the block's class, in the list of the warp that read it. */
struct Member {
  static constexpr int kRankShift = kDigitBits + 14;
  static_assert(IG_GROUP_MOST_IDS << kDigitBits == 1 << kRankShift);
  uint32_t word;

  IG_DEVICE uint32_t digit() const { return word % IG_SORT_DIGITS; }
  IG_DEVICE uint32_t index() const { return (word >> kDigitBits) % IG_GROUP_MOST_IDS; }
  IG_DEVICE uint32_t rank_in_warp() const { return word >> kRankShift; }
};

struct Shared {
  DigitRanks ranks;
  Member members[kSortWarps][kRounds * kWarpSize];
  BlockScan scan;
  uint16_t totals[IG_SORT_DIGITS], starts[IG_SORT_DIGITS];
  uint32_t in_lower_classes, kept;
};
static_assert(sizeof(Shared) <= 99 * size_t{1024}, "the least that a GPU gives a block");

template <typename Id>
IG_DEVICE void read_ids(const ig_scatter_group_params &params, const Deal &deal,
                        uint32_t (&keys)[kRounds]) {
  const ig_rows_problem &problem = params.tree.problem;
  const int64_t stride = problem.args.ids.strides[0];
  const uint32_t last = lesser(deal.index(deal.rounds), params.tree.format.count) - 1;
  const auto *data = static_cast<const Id *>(problem.args.ids.data);
  Id ids[kRounds];
  IG_UNROLL for (uint32_t k = 0; k < kRounds; k++) ids[k] =
      data[lesser(deal.index(k), last) * stride];
  const int64_t padding_id = problem.args.padding_id;
  const bool pads = problem.args.has_padding_id && is_in_table(problem, padding_id);
  const uint32_t padding = pads ? static_cast<uint32_t>(padding_id) : kSkipped;
  IG_UNROLL for (uint32_t k = 0; k < kRounds; k++) {
    keys[k] = is_in_table(problem, ids[k]) ? static_cast<uint32_t>(ids[k]) : kSkipped;
    if (keys[k] == padding) keys[k] = kSkipped;
    if (deal.index(k) > last) keys[k] = kSkipped;
  }
}

/* The blocks share this, unlike the rest. */
IG_DEVICE void check_ids(const ig_scatter_group_params &params) {
  const ig_rows_problem &problem = params.tree.problem;
  bool saw_bad_id = false;
  for (int64_t index = grid_thread_index(kThreads); index < problem.count;
       index += int64_t{ptx::block_count()} * kThreads) {
    int64_t id[1];
    load_ids(problem.args.ids, {index * problem.args.ids.strides[0]}, id);
    saw_bad_id |= is_bad(problem, id[0]);
  }
  report_bad_ids(params.faults, saw_bad_id);
}

/* Lists the warp's entries of a class, in order, and returns how many there are. It also counts
 * the block's entries of lower classes and of all, which a barrier must then publish. */
IG_DEVICE uint32_t list_members(const ig_scatter_group_params &params, const Deal &deal,
                                const uint32_t (&keys)[kRounds], uint32_t own_class) {
  auto &shared = ptx::shared_memory<Shared>();
  Member *members = shared.members[warp_index()];
  const uint32_t earlier_lanes = (1U << thread_lane()) - 1;
  uint32_t listed = 0;
  uint32_t tallies = 0; /* 16 bits each */
  IG_UNROLL for (uint32_t k = 0; k < kRounds; k++) {
    /* A skipped entry is in a class above all the others. */
    const uint32_t its_class = keys[k] & (1U << 31 | ((1U << params.class_bits) - 1));
    const uint32_t own = ptx::ballot(its_class == own_class);
    const Member member = {(keys[k] >> params.class_bits) + (deal.index(k) << kDigitBits)};
    Member &place = members[listed + ptx::count_ones(own & earlier_lanes)];
    if (its_class == own_class) place = member;
    listed += ptx::count_ones(own);
    tallies += (its_class < own_class ? 1 : 0) + (keys[k] != kSkipped ? 0x10000 : 0);
  }
  tallies += shared.scan.sum_before(tallies);
  if (ptx::thread_index() == kThreads - 1) {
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
  shared.ranks.clear();
  IG_NO_UNROLL for (uint32_t first = 0; first < listed; first += kWarpSize) {
    Member &member = members[first + thread_lane()];
    member.word += shared.ranks.count(member.digit(), first + thread_lane() < listed)
                   << Member::kRankShift;
  }
  ptx::sync_block();
  const uint32_t total = thread < IG_SORT_DIGITS ? shared.ranks.settle(thread) : 0;
  const uint32_t start = shared.in_lower_classes + shared.scan.sum_before(total);
  if (thread < IG_SORT_DIGITS) {
    shared.totals[thread] = static_cast<uint16_t>(total);
    shared.starts[thread] = static_cast<uint16_t>(start);
  }
  ptx::sync_block();

  const ig_scatter_tree &tree = params.tree;
  IG_NO_UNROLL for (uint32_t at = thread_lane(); at < listed; at += kWarpSize) {
    const Member member = members[at];
    const uint32_t rank = shared.ranks.rank(member.digit(), member.rank_in_warp());
    const uint32_t place = shared.starts[member.digit()] + rank;
    const uint64_t id = member.digit() << params.class_bits | own_class;
    tree.entries[place] = id << tree.format.id_shift | member.index();
    tree.marks[place] = Mark::of(rank, rank + 1 == shared.totals[member.digit()]).word;
  }
  ptx::sync_warp();
}

/* The memory is idle meanwhile, so the first of the values start on their way into L2. */
IG_DEVICE void prefetch_values(const ig_scatter_group_params &params) {
  const auto *values = static_cast<const char *>(params.tree.problem.args.values.data);
  for (int row = ptx::thread_index() * ptx::block_count() + ptx::block_index();
       row < params.prefetched_rows; row += ptx::block_count() * kThreads) {
    ptx::prefetch(values + row * params.row_step_bytes, params.row_bytes);
  }
}

IG_DEVICE void group(const ig_scatter_group_params &params) {
  follow_previous_kernel();
  const ig_scatter_tree &tree = params.tree;
  const Deal deal = Deal::of(0, tree.format.count);
  IG_NO_UNROLL for (int own = ptx::block_index(); own >> params.class_bits == 0;
                    own += ptx::block_count()) {
    uint32_t keys[kRounds];
    if (tree.problem.args.ids.dtype == IG_I64) {
      read_ids<int64_t>(params, deal, keys);
    } else {
      read_ids<int32_t>(params, deal, keys);
    }
    if (own == ptx::block_index()) {
      prefetch_values(params);
      check_ids(params);
    }
    place_members(params, list_members(params, deal, keys, own), own);
  }
  clear_node_counts(tree);
  for (uint32_t place = ptx::shared_memory<Shared>().kept + grid_thread_index(kThreads);
       place < tree.format.count; place += ptx::block_count() * kThreads) {
    tree.entries[place] = static_cast<uint64_t>(tree.problem.table_rows) << tree.format.id_shift;
    tree.marks[place] = 0;
  }
}

}  // namespace

IG_KERNEL(ig_scatter_group, ig_scatter_group_params, kThreads, 1, sizeof(Shared), group);

}  // namespace ig::rows
