/* Row statistics for a warp's fragment of transposed scores, whose columns are queries. */
#ifndef IG_BWD_COLUMN_STATS_CUH
#define IG_BWD_COLUMN_STATS_CUH

#include "bwd/backward_params.h"
#include "core/fragment.cuh"

namespace ig::backward {

/* Calls visit(i, statistic) for each of a lane's values, with its column's LSE or D. */
template <int kBlocks, typename Visit>
IG_DEVICE void with_column_stats(const ig_row_stats (&stats)[kBlocks],
                                 float (ig_row_stats::*which)[IG_WARP_ROWS], int lane,
                                 Visit visit) {
  IG_UNROLL for (int block = 0; block < kBlocks; block++) {
    const auto quad = reinterpret_cast<const Vector<float, 4> *>(stats[block].*which)[lane % 4];
    IG_UNROLL for (int i = 0; i < 8; i++) visit(8 * block + i, quad.at[i / 4 * 2 + i % 2]);
  }
}

}  // namespace ig::backward
#endif
