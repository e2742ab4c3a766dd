/* Where a sequence's rows lie in the backward's workspace. */
#ifndef IG_BWD_SCRATCH_CUH
#define IG_BWD_SCRATCH_CUH

#include "bwd/backward_params.h"
#include "core/fragment.cuh"

namespace ig {

/* The query rows or the key rows of one sequence, among those of all sequences. */
struct ScratchRows {
  int64_t first;
  int sequence;

  static IG_DEVICE ScratchRows of(const Rows &rows, int longest, int sequence) {
    return {int64_t{rows.batch} * longest + rows.start, sequence};
  }

  /* Blocks count from a sequence's first row; one spare for each sequence keeps them apart. */
  IG_DEVICE int64_t block(int row, uint32_t size) const {
    return static_cast<int64_t>(static_cast<uint64_t>(first) / size) + sequence +
           static_cast<uint32_t>(row) / size;
  }

  IG_DEVICE ig_row_stats *stats(const ig_stats_table &table, int head, int row) const {
    return table.blocks + head * table.per_head + block(row, IG_WARP_ROWS);
  }

  IG_DEVICE int64_t value_offset(const ig_gradient_sum &sum, int head, int slab, int row) const {
    return ((int64_t{head} * sum.slabs + slab) * sum.rows + first + row) * IG_SLAB;
  }

  IG_DEVICE int64_t counter_offset(const ig_gradient_sum &sum, int head, int slab, int row) const {
    return (int64_t{head} * sum.slabs + slab) * sum.pieces + block(row, IG_PIECE_ROWS);
  }
};

/* Puts side by side the four of 16 columns that one lane of a product holds. */
IG_DEVICE int stats_place(int row) { return row % 8 / 2 * 4 + row / 8 * 2 + row % 2; }

/* Where a column lies in its row of a sum. Four rows of a product then fall in different banks. */
IG_DEVICE int sum_place(int row, int column) { return column ^ (row % 4 * 8); }

/* Whether any split of dQ reaches a query's tile. */
IG_DEVICE bool has_splits(const ig_geometry &geometry, const Sequence &sequence, int row,
                          int tile_rows) {
  const Mask mask = Mask::of(geometry, sequence);
  return mask.key_tiles(row / tile_rows * tile_rows, tile_rows).count() > 0;
}

/* Shares out all blocks of 16 rows of one head among the grid's warps, and calls
 * visit(sequence, head, first_row). It goes backwards, so that the first rows end up in L2. */
template <typename Visit>
IG_DEVICE void for_row_blocks(const ig_geometry &geometry, bool of_keys, Visit visit) {
  constexpr int kWarps = IG_ROW_KERNEL_THREADS / kWarpSize;
  const int heads = of_keys ? geometry.heads_k : geometry.heads_q;
  const int blocks = tiles_for(of_keys ? geometry.max_k : geometry.max_q, IG_WARP_ROWS);
  const int64_t units = int64_t{geometry.sequences} * blocks * heads;
  for (int64_t unit = units - 1 - (ptx::block_index() * kWarps + warp_index()); unit >= 0;
       unit -= int64_t{ptx::block_count()} * kWarps) {
    const int64_t block = unit / heads;
    const auto index = static_cast<int>(block / blocks);
    visit(Sequence::find(geometry, index), static_cast<int>(unit - block * heads),
          static_cast<int>(block - int64_t{index} * blocks) * IG_WARP_ROWS);
  }
}

}  // namespace ig
#endif
