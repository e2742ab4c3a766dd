/* Where a sequence's rows lie in the backward's workspace. */
#ifndef IG_BWD_COMMON_SCRATCH_CUH
#define IG_BWD_COMMON_SCRATCH_CUH

#include "bwd/common/params.h"
#include "core/attention/row_blocks.cuh"
#include "core/attention/visible_tiles.cuh"

namespace ig {

/* The statistics of the pair of queries that holds `row`. Those of the next pair follow. */
IG_DEVICE ig_row_stats *stats_of(const ig_stats_table &table, const ig_geometry &geometry,
                                 const Sequence &sequence, int head, int row) {
  return table.pairs + head * table.per_head +
         first_row_block<2>(geometry, IG_QUERIES, sequence.index, sequence.q.start) +
         static_cast<uint32_t>(row) / 2;
}

/* The part of the sink's gradient that the 16 rows from `first_row` on give. */
IG_DEVICE float *sink_part_of(const ig_ograd_dot_o_params &params, const Sequence &sequence,
                              int head, int first_row) {
  return params.sink_parts + head * params.blocks +
         first_row_block(params.inputs.geometry, IG_QUERIES, sequence.index, sequence.q.start) +
         first_row / IG_WARP_ROWS;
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
IG_DEVICE bool has_splits(const ig_geometry &geometry, const ig_tile_table &table,
                          const Sequence &sequence, int head, int row, int tile_rows) {
  const int tile = row / tile_rows;
  const KeyTiles tiles = Mask::of(geometry, sequence).key_tiles(tile * tile_rows, tile_rows);
  return TileRow::of(table, sequence.index, head, tile).count(tiles) > 0;
}

}  // namespace ig
#endif
