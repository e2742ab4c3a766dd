/* Checks the offsets of bags ahead of the kernel that follows them. sm_80 and later. */
#include "core/rows/bags.cuh"
#include "core/rows/tree.cuh"

namespace ig::rows {
namespace {

IG_DEVICE void check_offsets(const ig_check_offsets_params &params) {
  follow_previous_kernel();
  clear_node_counts(params.node_counts);
  const ig_bag_check &check = params.check;
  const uint32_t verdict =
      ptx::shared_memory<BlockScan<IG_ROWS_THREADS>>().least(first_bad_bag<IG_ROWS_THREADS>(
          params.problem, block_part(params.problem.bags), check.faults));
  for (int copy = ptx::thread_index(); copy < check.copies; copy += IG_ROWS_THREADS) {
    verdict_at(params.problem, check, copy, ptx::block_index()) = verdict;
  }
}

}  // namespace

IG_KERNEL(ig_check_offsets, ig_check_offsets_params, IG_ROWS_THREADS, 1,
          sizeof(BlockScan<IG_ROWS_THREADS>), check_offsets);

}  // namespace ig::rows
