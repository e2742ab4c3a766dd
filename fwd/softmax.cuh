/* The running softmax of a lane's two rows. */
#ifndef IG_FWD_SOFTMAX_CUH
#define IG_FWD_SOFTMAX_CUH

#include <cfloat>

#include "core/fragment.cuh"

namespace ig {

constexpr float kLn2 = 0.693147180559945309F;

struct RowTotals {
  float inverse[2]; /* of the weights' sum; 0 for a row that saw no key */
  float lse[2];
  float max_logit[2]; /* only from natural logits */
  float shift[2], sum[2];

  /* `natural` tells the shift's base, as for RunningSoftmax. */
  IG_DEVICE void set(int half, float row_shift, float row_sum, bool natural) {
    shift[half] = row_shift;
    sum[half] = row_sum;
    inverse[half] = row_sum == 0 ? 0 : ptx::reciprocal(row_sum);
    const float log = ptx::log2(row_sum);
    lse[half] = natural ? ptx::fma(log, kLn2, row_shift) : (row_shift + log) * kLn2;
  }

  /* One more logit, with no value. */
  IG_DEVICE void add_sink(int half, float sink) {
    const float top = ptx::max(ptx::max(lse[half], sink), -FLT_MAX);
    const float keys = ptx::exp2((lse[half] - top) * kLog2E);
    const float all = keys + ptx::exp2((sink - top) * kLog2E);
    if (all != 0) inverse[half] *= keys * ptx::reciprocal(all);
    lse[half] = ptx::fma(ptx::log2(all), kLn2, top);
  }

  IG_DEVICE void add_sink(float sink) {
    IG_UNROLL for (int half = 0; half < 2; half++) add_sink(half, sink);
  }
};

/* Weights are exp(logit - shift). A row's shift moves up to its largest logit only when that
 * exceeds it by kSlack, so most tiles skip the exchange between lanes and the rescaling of the
 * output. Each row decides alone, and a row that stays is multiplied by exactly 1.
 * With kNatural, scores are logits, and any float will do. Otherwise a score times `scale`, which
 * is positive, is a logit in base 2: that saves an instruction. */
template <bool kNatural>
class RunningSoftmax {
 public:
  /* Factors for what was summed under the former shifts. */
  struct Rescale {
    bool needed;
    float factor[2];
  };

  /* Turns scores into weights. */
  template <int kCount>
  IG_DEVICE Rescale add(float (&scores)[kCount], float scale) {
    float top[2];
    largest(scores, scale, top);
    Rescale rescale = {ptx::any(exceeds(0, top[0]) || exceeds(1, top[1])), {1, 1}};
    if (rescale.needed) {
      IG_UNROLL for (int half = 0; half < 2; half++) {
        const float logit = row_max(top[half]);
        if (exceeds(half, logit)) {
          rescale.factor[half] = power(shift_[half] - logit);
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
    if constexpr (kNatural) fill(top_, -kInfinity);
    float top[2];
    largest(scores, scale, top);
    IG_UNROLL for (int half = 0; half < 2; half++) {
      /* Not -inf, so that a hidden score less the shift is no NaN. */
      shift_[half] = ptx::max(row_max(top[half]), -FLT_MAX);
      sum_[half] = 0;
    }
    weigh(scores, scale);
  }

  /* New rows, before any tile. */
  IG_DEVICE void start_empty() {
    fill(top_, -kInfinity);
    fill(shift_, -FLT_MAX);
    fill(sum_, 0);
  }

  IG_DEVICE RowTotals totals() const {
    RowTotals totals = {};
    IG_UNROLL for (int half = 0; half < 2; half++) {
      totals.set(half, shift_[half], row_sum(sum_[half]), kNatural);
      if constexpr (kNatural) totals.max_logit[half] = row_max(top_[half]);
    }
    return totals;
  }

 private:
  static constexpr float kSlack = kNatural ? 8 * kLn2 : 8; /* f16 holds weights below 256 */

  static IG_DEVICE float power(float x) { return ptx::exp2(kNatural ? x * kLog2E : x); }

  IG_DEVICE bool exceeds(int half, float logit) const { return logit - shift_[half] > kSlack; }

  /* This lane's largest logits. */
  template <int kCount>
  IG_DEVICE void largest(const float (&scores)[kCount], float scale, float (&top)[2]) {
    float chains[4] = {scores[0], scores[1], scores[2], scores[3]};
    IG_UNROLL for (int i = 4; i < kCount; i++) chains[i % 4] = ptx::max(chains[i % 4], scores[i]);
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int first = 2 * half;
      top[half] = ptx::max(chains[first], chains[first + 1]);
      if constexpr (kNatural) {
        top_[half] = ptx::max(top_[half], top[half]);
      } else {
        top[half] *= scale;
      }
    }
  }

  template <int kCount>
  IG_DEVICE void weigh(float (&scores)[kCount], float scale) {
    IG_UNROLL for (int i = 0; i < kCount; i++) {
      const float shift = shift_[half_of(i)];
      scores[i] = power(kNatural ? scores[i] - shift : ptx::fma(scores[i], scale, -shift));
      sum_[half_of(i)] += scores[i];
    }
    /* Or the compiler puts all this behind the wait for the product that it should overlap. */
    ptx::pin(sum_);
  }

  float shift_[2];
  float sum_[2], top_[2]; /* this lane's share */
};

}  // namespace ig
#endif
