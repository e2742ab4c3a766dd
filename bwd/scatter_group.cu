/* Scatter-add's short path, sm_80 and later: one launch in place of the sort and the ranking.
 * Blocks: each reads all the ids, and keeps those of one class, which is an id's low bits. The rest
 *         of an id is one digit, so one pass brings each row's entries together.
 * Order:  classes ascend, then digits, then places in `ids`. Skipped entries come last. */
#include "bwd/scatter_digits.cuh"
#include "bwd/scatter_tree.cuh"

namespace ig::rows {
namespace {

constexpr int kThreads = IG_SORT_THREADS;
constexpr int kRounds = IG_GROUP_MOST_IDS / kThreads;
constexpr uint32_t kSkipped = UINT32_MAX;

using Ranks = DigitRanks<IG_GROUP_DIGIT_BITS>;
static_assert(Ranks::kDigits == kThreads, "a thread for each digit");

struct Shared {
  Ranks ranks;
  BlockScan scan;
  uint32_t totals[kThreads], starts[kThreads];
  uint32_t in_lower_classes, kept;
};

IG_DEVICE void read_ids(const ig_scatter_group_params &params, const Deal &deal,
                        uint32_t (&keys)[kRounds]) {
  const ig_rows_problem &problem = params.tree.problem;
  const uint32_t count = params.tree.format.count;
  int64_t offsets[kRounds];
  IG_UNROLL for (uint32_t k = 0; k < kRounds; k++) {
    offsets[k] =
        least(deal.index(least(k, deal.rounds - 1)), count - 1) * problem.args.ids.strides[0];
  }
  int64_t ids[kRounds];
  load_ids(problem.args.ids, offsets, ids);
  bool saw_bad_id = false;
  IG_UNROLL for (uint32_t k = 0; k < kRounds; k++) {
    saw_bad_id |= is_bad(problem, ids[k]);
    const bool kept = k < deal.rounds && deal.index(k) < count && is_summed(problem, ids[k]);
    keys[k] = kept ? static_cast<uint32_t>(ids[k]) : kSkipped;
  }
  if (ptx::block_index() == 0) report_bad_ids(params.faults, saw_bad_id);
}

IG_DEVICE void group_class(const ig_scatter_group_params &params, const Deal &deal,
                           const uint32_t (&keys)[kRounds], uint32_t own_class) {
  auto &shared = ptx::shared_memory<Shared>();
  const int thread = ptx::thread_index();
  const uint32_t class_mask = (1U << params.class_bits) - 1;
  const auto is_own = [&](uint32_t key) {
    return key != kSkipped && (key & class_mask) == own_class;
  };
  const auto digit_of = [&](uint32_t key) { return (key >> params.class_bits) % Ranks::kDigits; };

  shared.ranks.clear();
  uint32_t in_warp[kRounds];
  uint32_t tallies = 0; /* entries of lower classes, and in the upper half all that are kept */
  IG_UNROLL for (uint32_t k = 0; k < kRounds; k++) {
    if (k >= deal.rounds) break;
    in_warp[k] = shared.ranks.count(digit_of(keys[k]), is_own(keys[k]));
    if (keys[k] != kSkipped) tallies += 0x10000 + ((keys[k] & class_mask) < own_class ? 1 : 0);
  }
  tallies += shared.scan.sum_before(tallies);
  if (thread == kThreads - 1) {
    shared.in_lower_classes = tallies & 0xffff;
    shared.kept = tallies >> 16;
  }
  const uint32_t total = shared.ranks.settle(thread);
  shared.totals[thread] = total;
  ptx::sync_block();
  shared.starts[thread] = shared.in_lower_classes + shared.scan.sum_before(total);
  ptx::sync_block();

  const ig_scatter_tree &tree = params.tree;
  IG_UNROLL for (uint32_t k = 0; k < kRounds; k++) {
    if (k >= deal.rounds) break;
    if (!is_own(keys[k])) continue;
    const uint32_t digit = digit_of(keys[k]);
    const uint32_t rank = shared.ranks.rank(digit, in_warp[k]);
    const uint32_t place = shared.starts[digit] + rank;
    tree.entries[place] = uint64_t{keys[k]} << tree.format.id_shift | deal.index(k);
    tree.marks[place] = Mark::of(rank, rank + 1 == shared.totals[digit]).word;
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
  take_turn();
  const ig_scatter_tree &tree = params.tree;
  const Deal deal = Deal::of(0, tree.format.count);
  uint32_t keys[kRounds];
  read_ids(params, deal, keys);
  prefetch_values(params);
  clear_node_counts(tree);
  for (uint32_t own = ptx::block_index(); own >> params.class_bits == 0;
       own += ptx::block_count()) {
    group_class(params, deal, keys, own);
  }
  for (uint32_t place = ptx::shared_memory<Shared>().kept + grid_thread_index(kThreads);
       place < tree.format.count; place += ptx::block_count() * kThreads) {
    tree.entries[place] = static_cast<uint64_t>(tree.problem.table_rows) << tree.format.id_shift;
    tree.marks[place] = 0;
  }
}

}  // namespace

IG_KERNEL(ig_scatter_group, ig_scatter_group_params, kThreads, 1, sizeof(Shared), group);

}  // namespace ig::rows
