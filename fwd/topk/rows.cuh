/* The softmax of a warp's 16 heads over a query's slots. Slots are cut into segments, as the keys
 * of dense attention are, so that no tensor core adds too many terms. */
#ifndef IG_FWD_TOPK_ROWS_CUH
#define IG_FWD_TOPK_ROWS_CUH

#include "core/attention/segments.cuh"
#include "core/topk/logits.cuh"
#include "core/topk/query.cuh"
#include "fwd/common/statistics.cuh"
#include "fwd/topk/params.h"

namespace ig::topk {

constexpr int kSegmentTiles = (1 << IG_SEGMENT_BITS) / IG_SLOT_TILE;
using Factors = Vector<float, 2>; /* of a lane's two rows */

/* What O's sums need at the end of a segment. */
struct SegmentEnd {
  Factors earlier, own;
  Factors inverse; /* only after the last */
};

/* Calls visit(tiles, whether it is the last) for each segment. There is at least one. */
template <typename Visit>
IG_DEVICE void for_segments(int tiles, Visit visit) {
  int first = 0;
  IG_NO_UNROLL do {
    const int end = lesser(first + kSegmentTiles, tiles);
    visit(Span{first, end}, end == tiles);
    first = end;
  }
  while (first < tiles)
    ;
}

class HeadRows {
 public:
  IG_DEVICE HeadRows() { softmax_.start_empty(); }

  /* Turns a tile's scores into weights, and returns the factors for the sums before it. */
  IG_DEVICE Factors add(Scores &scores, const ig_score_terms &terms, SlotBits seen) {
    Factors factors = {{1, 1}};
    add_tile(softmax_, scores, terms, seen, [&](const Softmax::Rescale &rescale) {
      factors = {{rescale.factor[0], rescale.factor[1]}};
    });
    return factors;
  }

  IG_DEVICE SegmentEnd end_segment() {
    SegmentEnd end = {};
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const Fold fold = Fold::of(sums_[half], softmax_.sums(half));
      sums_[half] = fold.sums;
      end.earlier.at[half] = fold.earlier_factor;
      end.own.at[half] = fold.own_factor;
    }
    softmax_.start_empty();
    return end;
  }

  /* After the last segment. Returns the inverses of the rows' sums. */
  IG_DEVICE Factors finish(const ig_topk_forward_params &params, const Query &query,
                           int first_member, bool stores) const {
    const int group = params.inputs.group;
    const ig_tensor &sink = params.statistics.sink;
    RowTotals totals = {};
    IG_UNROLL for (int half = 0; half < 2; half++) {
      totals.set(half, sums_[half]);
      const int member = first_member + row_in_warp(lane_index(), half);
      if (member >= group) continue;
      const int head = query.key_head * group + member;
      if (sink.ndim != 0) totals.add_sink(half, load_sink(sink, head));
      if (!stores || lane_index() % 4 != 0) continue;
      forward::store_statistics(params.statistics, query.sequence.q, {head, query.row},
                                totals.lse[half], sums_[half].max_logit);
    }
    ptx::sync_warp();
    return {{totals.inverse[0], totals.inverse[1]}};
  }

 private:
  Softmax softmax_;
  RowSums sums_[2] = {RowSums::of_no_key(), RowSums::of_no_key()};
};

template <int kCount>
IG_DEVICE void rescale(float (&sums)[kCount], Factors factors) {
  if (!ptx::any(factors.at[0] != 1 || factors.at[1] != 1)) return;
  IG_UNROLL for (int i = 0; i < kCount; i++) sums[i] *= factors.at[half_of(i)];
}

/* Folds a segment's sums. After the last they are O, and otherwise they wait in `earlier`. */
template <int kCount>
IG_DEVICE void fold(float (&sums)[kCount], Quad (&earlier)[kCount / 4], const SegmentEnd &end,
                    bool has_earlier, bool is_last) {
  if (has_earlier) {
    const Fold folds[2] = {{{}, end.earlier.at[0], end.own.at[0]},
                           {{}, end.earlier.at[1], end.own.at[1]}};
    IG_UNROLL for (int i = 0; i < kCount; i += 4) {
      if (i > 0 && i % 16 == 0) ptx::sync_warp(); /* or all would load at once, and spill */
      join_quad(folds, earlier[i / 4], &sums[i]);
    }
  }
  if (is_last) {
    /* Adding 0 drops the sign of a zero, which empty slots may have changed. */
    IG_UNROLL for (int i = 0; i < kCount; i++) sums[i] =
        ptx::fma(sums[i], end.inverse.at[half_of(i)], 0);
  } else {
    IG_UNROLL for (int i = 0; i < kCount; i += 4) earlier[i / 4] = quad_of(&sums[i]);
  }
}

}  // namespace ig::topk
#endif
