/* The arithmetic of the top-k backward, which its portable and Hopper kernels share. */
#ifndef IG_BWD_TOPK_GRADIENT_CUH
#define IG_BWD_TOPK_GRADIENT_CUH

#include "bwd/common/large_rows.cuh"
#include "bwd/common/row_stats.cuh"
#include "bwd/topk/params.h"
#include "core/attention/segments.cuh"
#include "core/topk/logits.cuh"
#include "core/topk/query.cuh"

namespace ig::topk {

/* LSE and D of a warp's 16 heads. */
class HeadStats {
 public:
  IG_DEVICE HeadStats(const ig_topk_backward_params &params, const Query &query, int first_member) {
    const int group = params.inputs.group;
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int member = first_member + row_in_warp(lane_index(), half);
      if (member >= group) continue;
      const ig_row_stats *pair =
          backward::stats_of(params.stats, params.inputs.geometry, query.sequence,
                             query.key_head * group + member, query.row);
      const float lse = pair->lse[query.row % 2];
      lse_[half] = backward::is_marked(lse)
                       ? backward::large_lses_of(params.stats, pair)[query.row % 2]
                       : Lse{lse, 0};
      delta_[half] = pair->delta[query.row % 2];
    }
    ptx::sync_warp();
  }

  /* Calls take(i, P(i), P(i + 1)) for even i, and leaves in `scores` the factors of dP - D in dS.
   */
  template <typename Take>
  IG_DEVICE void weigh(Scores &scores, const ig_topk_backward_params &params, SlotBits seen,
                       Take take) const {
    const ig_score_terms &terms = params.inputs.terms;
    cap(scores, terms);
    const float curve = terms.softcap != 0 ? 1 : 0;
    const SlotBits own = seen >> slot_of_value(lane_index(), 0);
    IG_UNROLL for (int pair = 0; pair < kTileValues; pair += 2) {
      float weights[2];
      IG_UNROLL for (int i = pair; i < pair + 2; i++) {
        const Lse lse = lse_[half_of(i)];
        const bool counts = (own >> slot_of_value(0, i) & 1U) != 0 && lse.high != kInfinity;
        const float weight = counts ? weight_of(scores[i] * terms.first_factor, lse) : 0;
        const float slope = counts && curve != 0 ? ptx::fma(-scores[i], scores[i], 1) : 1;
        weights[i % 2] = weight * params.factors[IG_VALUE_OPERAND];
        scores[i] = weight * slope * params.factors[IG_SCORE_OPERAND];
      }
      take(pair, weights[0], weights[1]);
    }
  }

  /* dP - D, and 0 in a head that has no weights. */
  IG_DEVICE void subtract_delta(Scores &d_weights) const {
    IG_UNROLL for (int i = 0; i < kTileValues; i++) {
      d_weights[i] = lse_[half_of(i)].high != kInfinity ? d_weights[i] - delta_[half_of(i)] : 0;
    }
  }

 private:
  Lse lse_[2] = {{kInfinity, 0}, {kInfinity, 0}};
  float delta_[2] = {};
};

/* Where the column of a gradient lies in a share, and the other way round. */
IG_DEVICE int share_column(int column) {
  return (column & ~(IG_SHARE_RUN - 2)) | (column & 6) << 2 | (column & 24) >> 2;
}

/* By a warp. Stores 64 columns, or the first `columns`, of the shares from `first_entry` on. Only
 * those with a bit in `seen` exist. */
IG_DEVICE void store_shares(const ig_shares &shares, int64_t first_entry, uint32_t seen,
                            int first_column, int columns, const float (&values)[IG_SLAB / 2]) {
  const int lane = lane_index();
  const int64_t first = (first_entry + row_in_warp(lane, 0)) * shares.width + first_column +
                        lane % 4 * (IG_SHARE_RUN / 4);
  const auto for_runs = [&](auto store) {
    IG_UNROLL for (int run = 0; run < IG_SLAB; run += IG_SHARE_RUN) {
      IG_UNROLL for (int half = 0; half < 2; half++) {
        if ((seen >> row_in_warp(lane, half) & 1U) == 0 || run >= columns) continue;
        store(first + (row_in_warp(0, half) * shares.width + run), &values[run / 2 + 2 * half]);
      }
    }
  };
  if (shares.is_f32 != 0) {
    for_runs([&](int64_t offset, const float *own) {
      auto *quads = reinterpret_cast<Quad *>(static_cast<float *>(shares.values) + offset);
      quads[0] = {{own[0], own[1], own[4], own[5]}};
      quads[1] = {{own[8], own[9], own[12], own[13]}};
    });
  } else {
    for_runs([&](int64_t offset, const float *own) {
      *reinterpret_cast<Vector<uint32_t, 4> *>(static_cast<Bf16 *>(shares.values) + offset) = {
          {ptx::pack<Bf16>(own[0], own[1]), ptx::pack<Bf16>(own[4], own[5]),
           ptx::pack<Bf16>(own[8], own[9]), ptx::pack<Bf16>(own[12], own[13])}};
    });
  }
  ptx::sync_warp();
}

}  // namespace ig::topk
#endif
