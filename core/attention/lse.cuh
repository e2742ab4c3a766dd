/* Logits too large for one f32 to hold the logarithm of a sum beside them. See
 * docs/internals/kernels.md. */
#ifndef IG_CORE_ATTENTION_LSE_CUH
#define IG_CORE_ATTENTION_LSE_CUH

#include "core/attention/fragment.cuh"
#include "core/attention/score_terms.h"

namespace ig {

constexpr float kLn2 = 0.693147180559945309F;

IG_DEVICE bool is_large(float logit) { return __builtin_fabsf(logit) >= IG_LARGE_LSE; }

IG_DEVICE float load_sink(const ig_tensor &sink, int head) {
  return static_cast<const float *>(sink.data)[head * sink.strides[0]];
}

/* An LSE, rounded to f32, and what that rounding lost. With no key, they are -inf and 0. */
struct Lse {
  alignas(8) float high;
  float low;

  /* shift + log(sum), where `shift` is in two parts too. */
  static IG_DEVICE Lse of(Lse shift, float sum) {
    const float rest = ptx::fma(ptx::log2(sum), kLn2, shift.low);
    const float high = shift.high + rest;
    return {high, high == -kInfinity ? 0 : (shift.high - high) + rest};
  }

  IG_DEVICE float less(Lse other) const { return (high - other.high) + (low - other.low); }

  /* Whether `high` is no more than rounding makes of the LSE of some of its keys. */
  IG_DEVICE bool is_explained_by(Lse part) const {
    return less(part) <= ptx::fma(__builtin_fabsf(high), 0x1p-24F, IG_LSE_SLACK);
  }

  /* Whether some keys of this row, with an LSE of `part`, have a weight that `high` alone is too
   * coarse to give them. */
  IG_DEVICE bool blurs(float part) const {
    return is_large(high) &&
           high - part < ptx::fma(__builtin_fabsf(high), IG_LOGIT_SLACK, IG_NEGLIGIBLE_LSE);
  }
};

/* The LSE of two sets of keys together, and each one's share of the weight. They may change places.
 */
struct Joined {
  Lse lse;
  float share[2];

  static IG_DEVICE Joined of(Lse a, Lse b) {
    const float lead = a.high == -kInfinity ? -kInfinity : a.less(b);
    const float minor = ptx::exp2(-__builtin_fabsf(lead) * kLog2E);
    const float major_share = ptx::reciprocal(1 + minor);
    const bool a_leads = lead > 0 || (lead == 0 && a.high > b.high);
    return {Lse::of(a_leads ? a : b, 1 + minor),
            {major_share * (a_leads ? 1 : minor), major_share * (a_leads ? minor : 1)}};
  }
};

/* The tiers below the full one take 2 ^ fma(score, scale_log2, -shift), which needs a small shift:
 * the fma does not round the product, so no f32 cancels it. In a large row they first round the
 * logit as the full tier does, and go on with the score of its distance from the row's shift. */
IG_DEVICE float lowered_score(float score, Lse shift, float scale, float inverse_scale) {
  return ((score * scale - shift.high) - shift.low) * inverse_scale;
}

}  // namespace ig
#endif
