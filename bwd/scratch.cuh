/* Where a sequence's rows lie in the backward's workspace. */
#ifndef IG_BWD_SCRATCH_CUH
#define IG_BWD_SCRATCH_CUH

#include "bwd/backward_params.h"
#include "core/fragment.cuh"

namespace ig {

/* A sequence's first block of kRows rows, among those of one head of all sequences. Blocks count
 * from a sequence's first row, and one spare for each keeps packed sequences apart. */
template <int kRows = IG_WARP_ROWS>
IG_DEVICE int64_t first_row_block(const ig_geometry &geometry, int side, int sequence, int start) {
  if (geometry.packed != 0) return int64_t{start / kRows} + sequence;
  return int64_t{sequence} * tiles_for(geometry.rows[side], kRows);
}

/* The statistics of the pair of queries that holds `row`. Those of the next pair follow. */
IG_DEVICE ig_row_stats *stats_of(const ig_stats_table &table, const ig_geometry &geometry,
                                 const Sequence &sequence, int head, int row) {
  return table.pairs + head * table.per_head +
         first_row_block<2>(geometry, IG_QUERIES, sequence.index, sequence.q.start) +
         static_cast<uint32_t>(row) / 2;
}

/* The query rows or the key rows of one sequence, in the sum of a gradient. */
struct ScratchRows {
  int64_t first;
  int sequence;

  static IG_DEVICE ScratchRows of(const Rows &rows, int longest, int sequence) {
    return {int64_t{rows.batch} * longest + rows.start, sequence};
  }

  IG_DEVICE int64_t value_offset(const ig_gradient_sum &sum, int head, int slab, int row) const {
    return ((int64_t{head} * sum.slabs + slab) * sum.rows + first + row) * sum.width;
  }

  /* One spare piece for each sequence keeps them apart. */
  IG_DEVICE uint32_t counter_index(const ig_gradient_sum &sum, int head, int slab, int row) const {
    return sum.first_counter + (static_cast<uint32_t>(head) * sum.slabs + slab) * sum.pieces +
           static_cast<uint32_t>(static_cast<uint64_t>(first) / IG_PIECE_ROWS) + sequence +
           static_cast<uint32_t>(row) / IG_PIECE_ROWS;
  }
};

/* Where a column lies in its row of a sum. Four rows of a product then fall in different banks.
 * A narrower row keeps the low bits of this. */
IG_DEVICE int sum_place(int row, int column) { return column ^ (row % 4 * 8); }

/* Whether any split of dQ reaches a query's tile. */
IG_DEVICE bool has_splits(const ig_geometry &geometry, const Sequence &sequence, int row,
                          int tile_rows) {
  const Mask mask = Mask::of(geometry, sequence);
  return mask.key_tiles(row / tile_rows * tile_rows, tile_rows).count() > 0;
}

struct RowBlockPlace {
  Sequence sequence;
  int head;
  int64_t block;
  int first_row;
  bool used; /* it holds rows of the sequence */
};

/* Shares out each head's `blocks`, from ig_row_blocks, among the grid's warps. */
template <typename Visit>
IG_DEVICE void for_row_blocks(const ig_geometry &geometry, int side, int64_t blocks, Visit visit) {
  const int heads = side == IG_KEYS ? geometry.heads_k : geometry.heads_q;
  for_warp_units(blocks * heads, [&](int64_t unit) {
    const int64_t block = unit / heads;
    int index = 0;
    if (geometry.packed != 0) {
      index = last_sequence(geometry, [&](int at) {
        return first_row_block(geometry, side, at, geometry.table[at].start[side]) <= block;
      });
    } else {
      index = static_cast<int>(block / tiles_for(geometry.rows[side], IG_WARP_ROWS));
    }
    const Sequence sequence = Sequence::find(geometry, index);
    const Rows rows = side == IG_KEYS ? sequence.k : sequence.q;
    const int64_t row = (block - first_row_block(geometry, side, index, rows.start)) * IG_WARP_ROWS;
    visit(RowBlockPlace{sequence, static_cast<int>(unit - block * heads), block,
                        static_cast<int>(row), row >= 0 && row < rows.count});
  });
}

}  // namespace ig
#endif
