/* A step of the softmax, for the portable and the wide forward. */
#ifndef IG_FWD_COMMON_WEIGHTS_CUH
#define IG_FWD_COMMON_WEIGHTS_CUH

#include "core/attention/score_terms.cuh"
#include "core/attention/softmax.cuh"

namespace ig::forward {

/* Turns dot products into weights. The fragments of `sums`, which it may rescale, belong to the
 * bands in equal runs. */
template <bool kFull, int kBands, int kCount, typename Patch, int kFragments, int kValues>
IG_DEVICE void take_weights(float (&scores)[kBands][kCount], const Patch &patch,
                            RunningSoftmax<kFull> (&softmax)[kBands],
                            float (&sums)[kFragments][kValues]) {
  if constexpr (kFull) {
    if (patch.terms().softcap != 0) take_tanh(scores[0], patch.terms().scale);
    patch.make_logits(scores);
  }
  patch.apply_mask(scores);
  IG_UNROLL for (int band = 0; band < kBands; band++) {
    const auto change = softmax[band].add(scores[band], patch.terms());
    if (!change.needed) continue;
    constexpr int kRun = kFragments / kBands;
    IG_UNROLL for (int i = 0; i < kRun * kValues; i++) {
      sums[band * kRun + i / kValues][i % kValues] *= change.factor[half_of(i)];
    }
  }
  if constexpr (kFull) {
    if (!patch.drops()) return;
    uint32_t kept[2];
    patch.draw_kept(kept);
    hide(scores[0], kept, 0);
  }
}

}  // namespace ig::forward
#endif
