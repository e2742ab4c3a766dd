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

/* That of slot 0, for an item of so many heads. */
IG_DEVICE uint32_t first_entry_of(const ig_topk_backward_params &params, const Item &item,
                                  int heads) {
  const ig_topk_inputs &inputs = params.inputs;
  const uint32_t query = item.index / Item::items_of_query(inputs, heads);
  return (query * Item::items_of_query(inputs, params.shares.heads) +
          item.first_member / params.shares.heads) *
         inputs.slots;
}

/* The second part of a share is added to the first. */
IG_DEVICE bool is_second_part(const ig_shares &shares, int first_member) {
  return (first_member & (shares.heads - 1)) != 0;
}

/* Where the column of a gradient lies in a share, and the other way round. */
IG_DEVICE int share_column(int column) {
  return (column & ~(IG_SHARE_RUN - 2)) | (column & 6) << 2 | (column & 24) >> 2;
}

using ShareWords = Vector<uint32_t, 4>;

IG_DEVICE void overwrite(ShareWords *place, const ShareWords &words) { *place = words; }

/* A lane's two among a warp's 16 shares, of which only those with a bit in `seen` exist. One lane
 * puts both parts of a value, so the second needs no barrier. */
template <typename Value, void (*kPut)(ShareWords *, const ShareWords &) = overwrite>
class LaneShares {
 public:
  IG_DEVICE LaneShares(const ig_shares &shares, int64_t first_entry, uint32_t seen) {
    const int lane = lane_index();
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int row = row_in_warp(lane, half);
      starts_[half] = static_cast<Value *>(shares.values) +
                      ((first_entry + row) * shares.width + int64_t{lane % 4} * (IG_SHARE_RUN / 4));
      exists_[half] = (seen >> row & 1U) != 0;
    }
  }

  /* By the warp. Stores 64 columns, or the runs that hold the first `columns`. */
  IG_DEVICE void store(int first_column, int columns, const float (&values)[IG_SLAB / 2]) const {
    constexpr int kVector = sizeof(ShareWords) / sizeof(Value);
    IG_UNROLL for (int half = 0; half < 2; half++) {
      IG_UNROLL for (int run = 0; run < IG_SLAB; run += IG_SHARE_RUN) {
        IG_UNROLL for (int first = 0; first < IG_SHARE_RUN / 4; first += kVector) {
          const ShareWords words = words_of(&values[run / 2 + 2 * first + 2 * half]);
          if (!exists_[half] || run >= columns) continue;
          kPut(reinterpret_cast<ShareWords *>(starts_[half] + first_column + run + first), words);
        }
      }
    }
    ptx::sync_warp();
  }

 private:
  /* From the first of a row's pairs, which are four values apart. */
  static IG_DEVICE ShareWords words_of(const float *own) {
    if constexpr (std::is_same_v<Value, float>) {
      return {{ptx::float_bits(own[0]), ptx::float_bits(own[1]), ptx::float_bits(own[4]),
               ptx::float_bits(own[5])}};
    } else {
      return {{ptx::pack<Value>(own[0], own[1]), ptx::pack<Value>(own[4], own[5]),
               ptx::pack<Value>(own[8], own[9]), ptx::pack<Value>(own[12], own[13])}};
    }
  }

  Value *starts_[2];
  bool exists_[2];
};

}  // namespace ig::topk
#endif
