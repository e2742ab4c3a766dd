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

/* The halves of a tile's columns that all of a warp's rows skip. Their values are 0, and stay. */
struct Skipped {
  bool halves[2];
};

/* Hides scores as `hide` does, but passes over a half that is seen whole, or not at all. */
IG_DEVICE Skipped hide_by_halves(float (&scores)[64], const uint32_t (&visible)[2]) {
  Skipped skipped;
  IG_UNROLL for (int part = 0; part < 2; part++) {
    const uint32_t bits = 0xffffU << (16 * part);
    skipped.halves[part] = !ptx::any(((visible[0] | visible[1]) & bits) != 0);
    if (!ptx::any((visible[0] & visible[1] & bits) != bits)) continue;
    const float hidden = skipped.halves[part] ? 0 : -kInfinity;
    IG_UNROLL for (int i = 32 * part; i < 32 * part + 32; i++) {
      if (!has_bit(visible, i)) scores[i] = hidden;
    }
  }
  return skipped;
}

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
        if (exceeds(half, logit)) move(half, logit, rescale);
      }
    }
    add_bounded(scores, scale);
    return rescale;
  }

  IG_DEVICE bool is_moved_by(float score, float scale) const {
    return exceeds(0, score * scale) || exceeds(1, score * scale);
  }

  /* `add` for scores that move no shift. */
  template <int kCount>
  IG_DEVICE void add_bounded(float (&scores)[kCount], float scale) {
    float tile_sum[2];
    weigh(scores, scale, tile_sum);
    take(tile_sum);
  }

  /* As `add`, but it looks for the largest logits only once the weights prove too large: a row's
   * shift moves if one lane's weights in the tile sum to over kMostWeight. Unless `is_ready`, it
   * calls prepare(false) to mask the scores. prepare(true) must first compute them anew. */
  template <int kCount, typename Prepare>
  IG_DEVICE Rescale add_guessing(float (&scores)[kCount], float scale, bool is_ready,
                                 Prepare prepare) {
    static_assert(!kNatural, "max_logit needs every tile's largest");
    Rescale rescale = {false, {1, 1}};
    float tile_sum[2] = {};
    const bool is_plain = is_ready && !lacks_shift_;
    if (is_plain) {
      weigh(scores, scale, tile_sum);
      if (!overflows(tile_sum)) {
        take(tile_sum);
        return rescale;
      }
    }
    IG_NO_UNROLL for (bool again = is_plain;; again = true) {
      const Skipped skipped = prepare(again);
      if (again || lacks_shift_) {
        rescale.needed = true;
        float top[2];
        largest(scores, scale, top, skipped);
        IG_UNROLL for (int half = 0; half < 2; half++) {
          const float logit = row_max(top[half]);
          const bool moves = row_max(tile_sum[half]) > kMostWeight || shift_[half] == -FLT_MAX;
          if (moves && logit > shift_[half]) move(half, logit, rescale);
        }
        note_shifts();
      }
      weigh(scores, scale, tile_sum, skipped);
      if (!overflows(tile_sum) || again) break;
    }
    take(tile_sum);
    return rescale;
  }

  /* `add` for the first tile of new rows. */
  template <int kCount>
  IG_DEVICE void start(float (&scores)[kCount], float scale, Skipped skipped = {}) {
    if constexpr (kNatural) fill(top_, -kInfinity);
    float top[2];
    largest(scores, scale, top, skipped);
    IG_UNROLL for (int half = 0; half < 2; half++) {
      /* Not -inf, so that a hidden score less the shift is no NaN. */
      shift_[half] = ptx::max(row_max(top[half]), -FLT_MAX);
    }
    note_shifts();
    weigh(scores, scale, sum_, skipped);
  }

  /* New rows, before any tile. */
  IG_DEVICE void start_empty() {
    fill(top_, -kInfinity);
    fill(shift_, -FLT_MAX);
    fill(sum_, 0);
    lacks_shift_ = true;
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
  static constexpr float kSlack = kNatural ? 8 * kLn2 : 8;
  static constexpr float kMostWeight = 0x1p15F; /* f16 holds that */

  static IG_DEVICE float power(float x) { return ptx::exp2(kNatural ? x * kLog2E : x); }

  IG_DEVICE bool exceeds(int half, float logit) const { return logit - shift_[half] > kSlack; }

  static IG_DEVICE bool overflows(const float (&tile_sum)[2]) {
    return ptx::any(ptx::max(tile_sum[0], tile_sum[1]) > kMostWeight);
  }

  IG_DEVICE void take(const float (&tile_sum)[2]) {
    IG_UNROLL for (int half = 0; half < 2; half++) sum_[half] += tile_sum[half];
  }

  IG_DEVICE void move(int half, float logit, Rescale &rescale) {
    rescale.factor[half] = power(shift_[half] - logit);
    shift_[half] = logit;
    sum_[half] *= rescale.factor[half];
  }

  IG_DEVICE void note_shifts() {
    lacks_shift_ = ptx::any(shift_[0] == -FLT_MAX || shift_[1] == -FLT_MAX);
  }

  /* Calls visit(i) for each value that is not skipped. */
  template <int kCount, typename Visit>
  static IG_DEVICE void for_values(Skipped skipped, Visit visit) {
    IG_UNROLL for (int part = 0; part < 2; part++) {
      if (skipped.halves[part]) continue;
      IG_UNROLL for (int i = 0; i < kCount / 2; i++) visit(part * kCount / 2 + i);
    }
  }

  /* This lane's largest logits. */
  template <int kCount>
  IG_DEVICE void largest(const float (&scores)[kCount], float scale, float (&top)[2],
                         Skipped skipped = {}) {
    float chains[4];
    fill(chains, -kInfinity);
    for_values<kCount>(skipped, [&](int i) {
      chains[i % 4] = i < 4 ? scores[i] : ptx::max(chains[i % 4], scores[i]);
    });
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
  IG_DEVICE void weigh(float (&scores)[kCount], float scale, float (&tile_sum)[2],
                       Skipped skipped = {}) const {
    fill(tile_sum, 0);
    for_values<kCount>(skipped, [&](int i) {
      const float shift = shift_[half_of(i)];
      scores[i] = power(kNatural ? scores[i] - shift : ptx::fma(scores[i], scale, -shift));
      if (i % 2 == 0) return;
      /* By pairs: in a plain chain each add would wait for the exponential just before it. */
      const float pair = scores[i - 1] + scores[i];
      tile_sum[half_of(i)] = i < 4 ? pair : tile_sum[half_of(i)] + pair;
    });
    /* Or the compiler puts all this behind the wait for the product that it should overlap. */
    ptx::pin(tile_sum);
  }

  float shift_[2];
  float sum_[2], top_[2]; /* this lane's share */
  bool lacks_shift_;      /* some row of the warp has seen no key yet */
};

}  // namespace ig
#endif
