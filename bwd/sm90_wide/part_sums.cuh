/* The ordered sum of a gradient over the parts of a GQA group or over stretches, in the wide
 * backward. Parts ascend with their tickets, so a warp waits only on an item that was drawn before
 * its own. */
#ifndef IG_BWD_SM90_WIDE_PART_SUMS_CUH
#define IG_BWD_SM90_WIDE_PART_SUMS_CUH

#include "bwd/sm90_wide/params.h"
#include "core/attention/group_parts.cuh"
#include "core/attention/row_blocks.cuh"
#include "core/attention/segments.cuh"

namespace ig::wide {

/* By a warp, whose rows start at `row`, for one run of the slabs of a job's gradient. It adds
 * the earlier parts to its sums, and returns whether those are now whole. If not, it hands them on.
 */
template <ig_side kSide, int kCount>
IG_DEVICE bool add_parts(const ig_wide_backward_params &params, int job, const Sequence &sequence,
                         const GroupPart &part, int row, int run, float (&own)[kCount]) {
  constexpr int kSlabQuads = IG_SLAB / 8;
  const int rank = ptx::uniform(part.rank);
  const bool is_last = rank == ptx::uniform(part.count) - 1;
  const Rows &rows = kSide == IG_KEYS ? sequence.k : sequence.q;
  if (ptx::any(row >= rows.count) || (rank == 0 && is_last)) return is_last;
  const ig_part_sums &sums = params.part_sums[job];
  const int64_t block =
      (kSide == IG_KEYS ? part.key_head : part.first_head) * sums.blocks + row / IG_WARP_ROWS +
      first_row_block(params.wide.inputs.geometry, kSide, sequence.index, rows.start);
  const int all_slabs = params.wide.slabs[job == IG_WIDE_DV ? IG_VALUE_OPERAND : IG_SCORE_OPERAND];
  const int first_slab = run * IG_WIDE_RUN;
  uint32_t *semaphore = sums.semaphores + 2 * block + run;
  Quad *quads = reinterpret_cast<Quad *>(sums.values) +
                (block * all_slabs + first_slab) * kSlabQuads * kWarpSize + lane_index();
  const auto for_quads = [&](auto visit) {
    IG_UNROLL for (int i = 0; i < kCount; i += 4) {
      const int quad = i / 4;
      if (quad / kSlabQuads >= all_slabs - first_slab) break;
      if (i > 0 && quad % kSlabQuads == 0)
        ptx::sync_warp(); /* or all would load at once, and spill */
      visit(quads[int64_t{quad} * kWarpSize], &own[i]);
    }
  };
  if (rank > 0) {
    ptx::wait_in_warp_until_equal(semaphore, rank);
    for_quads([](Quad earlier, float *values) {
      IG_UNROLL for (int i = 0; i < 4; i++) values[i] += earlier.at[i];
    });
  }
  if (is_last) return true;
  for_quads([](Quad &quad, const float *values) { quad = quad_of(values); });
  ptx::sync_warp();
  ptx::store_release_in_warp(semaphore, rank + 1);
  return false;
}

}  // namespace ig::wide
#endif
