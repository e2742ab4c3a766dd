/* The shaped tier's softcap, in fewer instructions than take_tanh. */
#ifndef IG_CORE_ATTENTION_SOFTCAP_CUH
#define IG_CORE_ATTENTION_SOFTCAP_CUH

#include "core/attention/score_terms.cuh"

namespace ig {

IG_DEVICE float cap_small_score(float score, const ig_tanh_cubic &cubic) {
  const float v = ptx::fma(-score, score, cubic.centre);
  return score * ptx::fma(ptx::fma(v, v, cubic.linear), v, cubic.constant);
}

/* Replaces each dot product by a multiple of its capped logit. No score's bits depend on which way
 * its warp went. `size` is largest_size(scores). */
template <int kCount>
IG_DEVICE void cap_scores(float (&scores)[kCount], float size, const ig_tanh_cubic &cubic) {
  if (!ptx::any(size > cubic.limit)) {
    IG_UNROLL for (int i = 0; i < kCount; i++) { scores[i] = cap_small_score(scores[i], cubic); }
    return;
  }
  /* The scores rotate through a loop, since ptxas would spill if it saw them all at once. */
  constexpr int kRun = 16;
  IG_NO_UNROLL for (int first = 0; first < kCount; first += kRun) {
    float run[kRun];
    IG_UNROLL for (int i = 0; i < kRun; i++) {
      const float far = cubic.gain * tanh_of_power(scores[i] * cubic.to_power);
      run[i] = __builtin_fabsf(scores[i]) > cubic.limit ? far : cap_small_score(scores[i], cubic);
    }
    IG_UNROLL for (int i = 0; i < kCount; i++) {
      scores[i] = i + kRun < kCount ? scores[i + kRun] : run[i % kRun];
    }
  }
}

}  // namespace ig
#endif
