/* Reads the LSE and D of each query from the table that OGradDotO makes. */
#ifndef IG_BWD_COMMON_ROW_STATS_CUH
#define IG_BWD_COMMON_ROW_STATS_CUH

#include "bwd/common/params.h"
#include "core/attention/fragment.cuh"
#include "core/attention/row_blocks.cuh"

namespace ig::backward {

/* The statistics of the pair of queries that holds `row`. Those of the next pair follow. */
IG_DEVICE ig_row_stats *stats_of(const ig_stats_table &table, const ig_geometry &geometry,
                                 const Sequence &sequence, int head, int row) {
  return table.pairs + head * table.per_head +
         first_row_block<2>(geometry, IG_QUERIES, sequence.index, sequence.q.start) +
         static_cast<uint32_t>(row) / 2;
}

/* The LSE or D of a lane's columns, in a warp's fragment of transposed scores. Those of its first
 * kEarly columns are read at once, and the others as they are visited. */
template <int kPairs, int kEarly = 0>
class ColumnStatistic {
  using Pair = Vector<float, 2>;

 public:
  IG_DEVICE ColumnStatistic(const ig_row_stats (&stats)[kPairs], float (ig_row_stats::*which)[2],
                            int lane)
      : own_(stats + lane % 4), which_(which) {
    IG_UNROLL for (int pair = 0; pair < kEarly / 2; pair++) early_[pair] = read(4 * pair);
  }

  /* Calls visit(i, statistic) for each of the lane's values. */
  template <typename Visit>
  IG_DEVICE void visit(Visit visit) const {
    IG_UNROLL for (int first = 0; first < kPairs; first += 4) {
      const Pair pair = first < 2 * kEarly ? early_[first / 4] : read(first);
      IG_UNROLL for (int i = 0; i < 4; i++) visit(first + i, pair.at[i % 2]);
    }
  }

 private:
  IG_DEVICE Pair read(int first) const {
    return *reinterpret_cast<const Pair *>(own_[first].*which_);
  }

  const ig_row_stats *own_;
  float (ig_row_stats::*which_)[2];
  Pair early_[kPairs / 4] = {};
};

template <int kPairs, typename Visit>
IG_DEVICE void with_column_stats(const ig_row_stats (&stats)[kPairs],
                                 float (ig_row_stats::*which)[2], int lane, Visit visit) {
  ColumnStatistic<kPairs>(stats, which, lane).visit(visit);
}

/* For a thread that will bulk-copy the statistics of a tile with `rows` left in its sequence. Fills
 * those of the others, which add to no gradient, and returns the bytes to copy. */
template <int kPairs>
IG_DEVICE int pad_stats(ig_row_stats (&stats)[kPairs], int rows) {
  const int used = tiles_for(lesser(rows, 2 * kPairs), 2);
  if (used < kPairs) {
    IG_NO_UNROLL for (int pair = used; pair < kPairs; pair++) {
      stats[pair] = {{kInfinity, kInfinity}, {0, 0}};
    }
    ptx::fence_async_shared();
  }
  return used * static_cast<int>(sizeof(ig_row_stats));
}

}  // namespace ig::backward
#endif
