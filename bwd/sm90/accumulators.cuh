/* Where a sequence's rows lie in a gradient's f32 accumulator, in the workspace. */
#ifndef IG_BWD_SM90_ACCUMULATORS_CUH
#define IG_BWD_SM90_ACCUMULATORS_CUH

#include "bwd/sm90/params.h"
#include "core/attention/sequence.cuh"

namespace ig {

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

}  // namespace ig
#endif
