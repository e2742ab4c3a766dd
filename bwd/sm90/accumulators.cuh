/* Where a sequence's rows lie in a gradient's f32 accumulator, in the workspace. */
#ifndef IG_BWD_SM90_ACCUMULATORS_CUH
#define IG_BWD_SM90_ACCUMULATORS_CUH

#include "bwd/sm90/params.h"
#include "core/attention/sequence.cuh"

namespace ig {

IG_DEVICE int slab_width(const ig_gradient_accumulator &accumulator, int slab) {
  return lesser<int>(accumulator.columns - slab * IG_SLAB, IG_SLAB);
}

/* The query rows or the key rows of one sequence, in an accumulator. */
struct AccumulatorRows {
  int64_t first;
  int sequence;

  static IG_DEVICE AccumulatorRows of(const Rows &rows, int longest, int sequence) {
    return {int64_t{rows.batch} * longest + rows.start, sequence};
  }

  IG_DEVICE int64_t value_offset(const ig_gradient_accumulator &accumulator, int head, int slab,
                                 int row) const {
    return (int64_t{head} * accumulator.columns + int64_t{slab} * IG_SLAB) * accumulator.rows +
           (first + row) * slab_width(accumulator, slab);
  }

  /* One spare tile for each sequence keeps their semaphores apart. */
  IG_DEVICE uint32_t semaphore_index(const ig_gradient_accumulator &accumulator, int head, int slab,
                                     int row) const {
    return accumulator.first_semaphore +
           (static_cast<uint32_t>(head) * accumulator.slabs + slab) * accumulator.tiles +
           static_cast<uint32_t>(static_cast<uint64_t>(first) / IG_GRADIENT_TILE_ROWS) + sequence +
           static_cast<uint32_t>(row) / IG_GRADIENT_TILE_ROWS;
  }
};

/* Where a column lies in its row of an accumulator. With this swizzle four rows of a product fall
 * in different banks of a slot. A narrower row keeps the low bits of it. */
IG_DEVICE int accumulator_column(int row, int column) { return column ^ (row % 4 * 8); }

}  // namespace ig
#endif
