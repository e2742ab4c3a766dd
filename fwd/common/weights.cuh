/* A step of the online softmax, for the portable and the wide forward. */
#ifndef IG_FWD_COMMON_WEIGHTS_CUH
#define IG_FWD_COMMON_WEIGHTS_CUH

#include "core/attention/score_terms.cuh"
#include "core/attention/softmax.cuh"

namespace ig::forward {

/* Turns dot products into weights, and may rescale the accumulator. That is in kParts parts, of
 * which each fragment of scores has an equal run. */
template <bool kFull, int kFragments, int kCount, typename ScoreTile, int kParts, int kValues>
IG_DEVICE void take_weights(float (&scores)[kFragments][kCount], const ScoreTile &score_tile,
                            OnlineSoftmax<kFull> (&softmax)[kFragments],
                            float (&accumulator)[kParts][kValues]) {
  if constexpr (kFull) {
    if (score_tile.terms().softcap != 0) take_tanh(scores[0], score_tile.terms().scale);
    score_tile.make_logits(scores);
  }
  score_tile.apply_mask(scores);
  IG_UNROLL for (int fragment = 0; fragment < kFragments; fragment++) {
    const auto rescale = softmax[fragment].add(scores[fragment], score_tile.terms());
    if (!rescale.needed) continue;
    constexpr int kRun = kParts / kFragments;
    IG_UNROLL for (int i = 0; i < kRun * kValues; i++) {
      accumulator[fragment * kRun + i / kValues][i % kValues] *= rescale.factor[half_of(i)];
    }
  }
  if constexpr (kFull) {
    if (!score_tile.drops()) return;
    uint32_t kept[2];
    score_tile.find_kept(kept);
    hide(scores[0], kept, 0);
  }
}

}  // namespace ig::forward
#endif
