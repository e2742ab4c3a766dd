/* The running softmax of a lane's two rows, in base 2. */
#ifndef IG_FWD_SOFTMAX_CUH
#define IG_FWD_SOFTMAX_CUH

#include <cfloat>

#include "core/fragment.cuh"

namespace ig {

/* Weights are 2^(logit - shift). A row's shift moves up to its largest logit only when that exceeds
 * it by kSlack, so most tiles skip the exchange between lanes and the rescaling of the output. Each
 * row decides alone, and a row that stays is multiplied by exactly 1. */
class RunningSoftmax {
 public:
  /* Factors for what was summed under the former shifts. */
  struct Rescale {
    bool needed;
    float factor[2];
  };

  struct Totals {
    float inverse[2]; /* of the weights' sum; 0 for a row that saw no key */
    float lse[2];
  };

  /* Turns scores into weights. `scale` is positive. */
  template <int kCount>
  IG_DEVICE Rescale add(float (&scores)[kCount], float scale) {
    float top[2];
    largest(scores, top);
    Rescale rescale = {ptx::any(exceeds(0, top[0] * scale) || exceeds(1, top[1] * scale)), {1, 1}};
    if (rescale.needed) {
      IG_UNROLL for (int half = 0; half < 2; half++) {
        const float logit = row_max(top[half]) * scale;
        if (exceeds(half, logit)) {
          rescale.factor[half] = ptx::exp2(shift_[half] - logit);
          shift_[half] = logit;
          sum_[half] *= rescale.factor[half];
        }
      }
    }
    weigh(scores, scale);
    return rescale;
  }

  /* The same for the first tile of new rows. */
  template <int kCount>
  IG_DEVICE void start(float (&scores)[kCount], float scale) {
    float top[2];
    largest(scores, top);
    IG_UNROLL for (int half = 0; half < 2; half++) {
      /* Not -inf, so that a hidden score less the shift is no NaN. */
      shift_[half] = ptx::max(row_max(top[half]) * scale, -FLT_MAX);
      sum_[half] = 0;
    }
    weigh(scores, scale);
  }

  IG_DEVICE Totals totals() const {
    Totals totals;
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const float sum = row_sum(sum_[half]);
      totals.inverse[half] = sum == 0 ? 0 : ptx::reciprocal(sum);
      totals.lse[half] = (shift_[half] + ptx::log2(sum)) * kLn2;
    }
    return totals;
  }

 private:
  static constexpr float kSlack = 8; /* weights stay below 256, which f16 holds */
  static constexpr float kLn2 = 0.693147180559945309F;

  IG_DEVICE bool exceeds(int half, float logit) const { return logit > shift_[half] + kSlack; }

  template <int kCount>
  static IG_DEVICE void largest(const float (&scores)[kCount], float (&top)[2]) {
    float chains[4] = {scores[0], scores[1], scores[2], scores[3]};
    IG_UNROLL for (int i = 4; i < kCount; i++) chains[i % 4] = ptx::max(chains[i % 4], scores[i]);
    top[0] = ptx::max(chains[0], chains[1]);
    top[1] = ptx::max(chains[2], chains[3]);
  }

  template <int kCount>
  IG_DEVICE void weigh(float (&scores)[kCount], float scale) {
    IG_UNROLL for (int i = 0; i < kCount; i++) {
      scores[i] = ptx::exp2(ptx::fma(scores[i], scale, -shift_[half_of(i)]));
      sum_[half_of(i)] += scores[i];
    }
    /* Or the compiler puts all this behind the wait for the product that it should overlap. */
    ptx::pin(sum_);
  }

  float shift_[2];
  float sum_[2]; /* this lane's share */
};

}  // namespace ig
#endif
