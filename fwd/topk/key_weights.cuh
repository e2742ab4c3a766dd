/* The arithmetic of key_weights, which its two kernels share. */
#ifndef IG_FWD_TOPK_KEY_WEIGHTS_CUH
#define IG_FWD_TOPK_KEY_WEIGHTS_CUH

#include "core/topk/logits.cuh"
#include "core/topk/query.cuh"
#include "fwd/topk/params.h"

namespace ig::topk {

/* A warp's 16 heads. */
class HeadWeights {
 public:
  IG_DEVICE HeadWeights(const ig_key_weights_params &params, const Query &query, int first_member) {
    const int group = params.inputs.group;
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int member = first_member + row_in_warp(lane_index(), half);
      exists_[half] = member < group;
      if (!exists_[half]) continue;
      lse_[half] = {query.statistic(params.lse, group, member),
                    query.statistic(params.lse_low, group, member)};
      if (lse_[half].high == -kInfinity) lse_[half].high = kInfinity;
    }
  }

  /* Leaves each slot's sum over the heads in the place of its first row's score. */
  template <int kCount>
  IG_DEVICE void sum(float (&scores)[kCount], const ig_score_terms &terms, SlotBits seen) const {
    make_logits(scores, terms);
    IG_UNROLL for (int i = 0; i < kCount; i++) {
      scores[i] = exists_[half_of(i)] ? weight_of(scores[i], lse_[half_of(i)]) : 0;
    }
    hide_slots(scores, seen, 0);
    IG_UNROLL for (int i = 0; i < kCount; i++) {
      if (half_of(i) != 0) continue;
      scores[i] += scores[i + 2];
      IG_UNROLL for (int lanes = 4; lanes < kWarpSize; lanes *= 2) {
        scores[i] += ptx::shuffle_xor(scores[i], lanes);
      }
    }
  }

 private:
  Lse lse_[2] = {};
  bool exists_[2] = {};
};

IG_DEVICE float &key_weight(const ig_key_weights_params &params, const Query &query, int slot) {
  return static_cast<float *>(params.weights.data)[query.slot_offset(params.weights, slot)];
}

}  // namespace ig::topk
#endif
