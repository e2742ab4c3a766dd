/* Shares out work among the warps of a small kernel: any units, or the rows of all sequences in
 * blocks of 16. */
#ifndef IG_CORE_ATTENTION_ROW_BLOCKS_CUH
#define IG_CORE_ATTENTION_ROW_BLOCKS_CUH

#include "core/attention/sequence.cuh"
#include "core/device/warp.cuh"

namespace ig {

/* Shares out `units` among the warps of a kernel from ig_plan_launch_rows. It goes backwards, so
 * that the first rows end up in L2. */
template <typename Visit>
IG_DEVICE void for_warp_units(int64_t units, Visit visit) {
  constexpr int kWarps = IG_ROW_KERNEL_THREADS / kWarpSize;
  for (int64_t unit = units - 1 - (ptx::block_index() * kWarps + warp_index()); unit >= 0;
       unit -= int64_t{ptx::block_count()} * kWarps) {
    visit(unit);
  }
}

/* The same for a kernel from ig_plan_launch_few_rows. Neighbouring units go to different blocks. */
template <typename Visit>
IG_DEVICE void for_few_warp_units(int64_t units, Visit visit) {
  constexpr int kWarps = IG_ROW_KERNEL_THREADS / kWarpSize;
  for (int64_t unit = int64_t{warp_index()} * ptx::block_count() + ptx::block_index(); unit < units;
       unit += int64_t{ptx::block_count()} * kWarps) {
    visit(unit);
  }
}

/* A sequence's first block of kRows rows, among those of one head of all sequences. Blocks count
 * from a sequence's first row, and one spare for each keeps packed sequences apart. */
template <int kRows = IG_WARP_ROWS>
IG_DEVICE int64_t first_row_block(const ig_geometry &geometry, int side, int sequence, int start) {
  if (geometry.packed != 0) return int64_t{start / kRows} + sequence;
  return int64_t{sequence} * tiles_for(geometry.rows[side], kRows);
}

struct RowBlockPlace {
  Sequence sequence;
  int head;
  int64_t block;
  int first_row;
  bool used; /* it holds rows of the sequence */
};

/* One of the units of `heads` heads, where a head has ig_row_blocks_of blocks of kRows rows. */
template <int kRows>
IG_DEVICE RowBlockPlace find_row_block(const ig_geometry &geometry, int side, int heads,
                                       int64_t unit) {
  const int64_t block = unit / heads;
  int index = 0;
  if (geometry.packed != 0) {
    index = last_sequence(geometry, [&](int at) {
      return first_row_block<kRows>(geometry, side, at, geometry.table[at].start[side]) <= block;
    });
  } else {
    index = static_cast<int>(block / tiles_for(geometry.rows[side], kRows));
  }
  const Sequence sequence = Sequence::find(geometry, index);
  const Rows rows = side == IG_KEYS ? sequence.k : sequence.q;
  const int64_t row = (block - first_row_block<kRows>(geometry, side, index, rows.start)) * kRows;
  return {sequence, static_cast<int>(unit - block * heads), block, static_cast<int>(row),
          row >= 0 && row < rows.count};
}

/* Shares out each head's `blocks`, from ig_row_blocks, among the grid's warps. */
template <typename Visit>
IG_DEVICE void for_row_blocks(const ig_geometry &geometry, int side, int64_t blocks, Visit visit) {
  const int heads = side == IG_KEYS ? geometry.heads_k : geometry.heads_q;
  for_warp_units(blocks * heads, [&](int64_t unit) {
    visit(find_row_block<IG_WARP_ROWS>(geometry, side, heads, unit));
  });
}

}  // namespace ig
#endif
