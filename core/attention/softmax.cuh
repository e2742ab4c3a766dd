/* The online softmax of a lane's two rows. */
#ifndef IG_CORE_ATTENTION_SOFTMAX_CUH
#define IG_CORE_ATTENTION_SOFTMAX_CUH

#include <cfloat>

#include "core/attention/lse.cuh"

namespace ig {

struct RowTotals {
  float inverse[2]; /* of the weights' sum; 0 for a row that saw no key */
  Lse lse[2];
  float max_logit[2]; /* only from natural logits */
  float shift[2], sum[2];

  IG_DEVICE void set(int half, float row_shift, float row_sum) {
    shift[half] = row_shift;
    sum[half] = row_sum;
    inverse[half] = row_sum == 0 ? 0 : ptx::reciprocal(row_sum);
    lse[half] = Lse::of({row_shift, 0}, row_sum);
  }

  /* One more logit, with no value. */
  IG_DEVICE void add_sink(int half, float sink) {
    const Joined all = Joined::of(lse[half], {sink, 0});
    inverse[half] *= all.share[0];
    lse[half] = all.lse;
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
 * With kNatural, scores are logits. Otherwise a score times the size of the scale is a logit, and
 * one fma takes it to base 2 and subtracts the shift. */
template <bool kNatural>
class OnlineSoftmax {
 public:
  /* Factors for what was summed under the former shifts. */
  struct Rescale {
    bool needed;
    float factor[2];
  };

  /* Turns scores into weights. */
  template <int kCount>
  IG_DEVICE Rescale add(float (&scores)[kCount], const ig_score_terms &terms) {
    float top[2];
    largest(scores, terms, top);
    Rescale rescale = {ptx::any(exceeds(0, top[0]) || exceeds(1, top[1])), {1, 1}};
    if (rescale.needed) {
      IG_UNROLL for (int half = 0; half < 2; half++) {
        const float logit = row_max(top[half]);
        if (exceeds(half, logit)) move(half, logit, rescale);
      }
    }
    /* Keeping the flag from tile to tile would take a register that sm_100's tall tile lacks, so it
     * is found anew. */
    note_shifts();
    float tile_sum[2];
    exponentiate(scores, terms, tile_sum);
    take(tile_sum);
    return rescale;
  }

  IG_DEVICE bool is_moved_by(float score, const ig_score_terms &terms) const {
    const float logit = logit_of(score, terms);
    return exceeds(0, logit) || exceeds(1, logit);
  }

  /* `add` for scores that move no shift, where no logit is large. */
  template <int kCount>
  IG_DEVICE void add_bounded(float (&scores)[kCount], const ig_score_terms &terms) {
    float tile_sum[2];
    exponentiate<false>(scores, terms, tile_sum);
    take(tile_sum);
  }

  /* As `add`, but it looks for the largest logits only once the weights prove too large: a row's
   * shift moves if one lane's weights in the tile sum to over kMostWeight. Unless `is_ready`, it
   * calls prepare(false) to mask the scores. prepare(true) must first compute them anew. */
  template <int kCount, typename Prepare>
  IG_DEVICE Rescale add_guessing(float (&scores)[kCount], const ig_score_terms &terms,
                                 bool is_ready, Prepare prepare) {
    static_assert(!kNatural, "max_logit needs every tile's largest");
    Rescale rescale = {false, {1, 1}};
    float tile_sum[2] = {};
    const bool is_plain = is_ready && !has_large_shift_;
    if (is_plain) {
      exponentiate<false>(scores, terms, tile_sum);
      if (!overflows(tile_sum)) {
        take(tile_sum);
        return rescale;
      }
    }
    IG_NO_UNROLL for (bool again = is_plain;; again = true) {
      const Skipped skipped = prepare(again);
      if (again || has_large_shift_) {
        rescale.needed = true;
        float top[2];
        largest(scores, terms, top, skipped);
        IG_UNROLL for (int half = 0; half < 2; half++) {
          const float logit = row_max(top[half]);
          const bool moves = row_max(tile_sum[half]) > kMostWeight || shift_[half] == -FLT_MAX;
          if (moves && logit > shift_[half]) move(half, logit, rescale);
        }
        note_shifts();
      }
      exponentiate(scores, terms, tile_sum, skipped);
      if (!overflows(tile_sum) || again) break;
    }
    take(tile_sum);
    return rescale;
  }

  /* `add` for the first tile of new rows. */
  template <int kCount>
  IG_DEVICE void start(float (&scores)[kCount], const ig_score_terms &terms, Skipped skipped = {}) {
    if constexpr (kNatural) fill(top_, -kInfinity);
    float top[2];
    largest(scores, terms, top, skipped);
    IG_UNROLL for (int half = 0; half < 2; half++) {
      /* Not -inf, so that a hidden score less the shift is no NaN. */
      shift_[half] = ptx::max(row_max(top[half]), -FLT_MAX);
    }
    note_shifts();
    exponentiate(scores, terms, sum_, skipped);
  }

  /* New rows, before any tile. */
  IG_DEVICE void start_empty() {
    fill(top_, -kInfinity);
    fill(shift_, -FLT_MAX);
    fill(sum_, 0);
    has_large_shift_ = true;
  }

  IG_DEVICE RowTotals totals() const {
    RowTotals totals = {};
    IG_UNROLL for (int half = 0; half < 2; half++) {
      totals.set(half, shift_[half], row_sum(sum_[half]));
      if constexpr (kNatural) totals.max_logit[half] = row_max(top_[half]);
    }
    return totals;
  }

 private:
  static constexpr float kSlack = 8 * kLn2;
  static constexpr float kMostWeight = 0x1p15F; /* f16 holds that */

  static IG_DEVICE float logit_of(float score, const ig_score_terms &terms) {
    return kNatural ? score : score * __builtin_fabsf(terms.scale);
  }

  IG_DEVICE bool exceeds(int half, float logit) const { return logit - shift_[half] > kSlack; }

  static IG_DEVICE bool overflows(const float (&tile_sum)[2]) {
    return ptx::any(ptx::max(tile_sum[0], tile_sum[1]) > kMostWeight);
  }

  IG_DEVICE void take(const float (&tile_sum)[2]) {
    IG_UNROLL for (int half = 0; half < 2; half++) sum_[half] += tile_sum[half];
  }

  IG_DEVICE void move(int half, float logit, Rescale &rescale) {
    rescale.factor[half] = ptx::exp2((shift_[half] - logit) * kLog2E);
    shift_[half] = logit;
    sum_[half] *= rescale.factor[half];
  }

  IG_DEVICE void note_shifts() {
    if (!kNatural) has_large_shift_ = ptx::any(is_large(shift_[0]) || is_large(shift_[1]));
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
  IG_DEVICE void largest(const float (&scores)[kCount], const ig_score_terms &terms,
                         float (&top)[2], Skipped skipped = {}) {
    float chains[4];
    fill(chains, -kInfinity);
    for_values<kCount>(skipped, [&](int i) {
      chains[i % 4] = i < 4 ? scores[i] : ptx::max(chains[i % 4], scores[i]);
    });
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int first = 2 * half;
      top[half] = logit_of(ptx::max(chains[first], chains[first + 1]), terms);
      if constexpr (kNatural) top_[half] = ptx::max(top_[half], top[half]);
    }
  }

  /* Takes a large row's shift out of its scores, and out of `shifts`. */
  template <int kCount>
  IG_DEVICE void lower_large(float (&scores)[kCount], const ig_score_terms &terms, Skipped skipped,
                             float (&shifts)[2]) const {
    for_values<kCount>(skipped, [&](int i) {
      const float shift = shift_[half_of(i)];
      if (!is_large(shift)) return;
      scores[i] = lowered_score(scores[i], {shift, 0}, __builtin_fabsf(terms.scale),
                                __builtin_fabsf(terms.inverse_scale));
    });
    IG_UNROLL for (int half = 0; half < 2; half++) {
      if (is_large(shift_[half])) shifts[half] = 0;
    }
  }

  template <bool kMayBeLarge = !kNatural, int kCount>
  IG_DEVICE void exponentiate(float (&scores)[kCount], const ig_score_terms &terms,
                              float (&tile_sum)[2], Skipped skipped = {}) const {
    float shifts[2] = {shift_[0] * kLog2E, shift_[1] * kLog2E};
    if (kMayBeLarge && has_large_shift_) lower_large(scores, terms, skipped, shifts);
    const float to_power = __builtin_fabsf(terms.scale_log2);
    fill(tile_sum, 0);
    for_values<kCount>(skipped, [&](int i) {
      scores[i] = ptx::exp2(kNatural ? (scores[i] - shift_[half_of(i)]) * kLog2E
                                     : ptx::fma(scores[i], to_power, -shifts[half_of(i)]));
      if (i % 2 == 0) return;
      /* By pairs: in a plain chain each add would wait for the exponential just before it. */
      const float pair = scores[i - 1] + scores[i];
      tile_sum[half_of(i)] = i < 4 ? pair : tile_sum[half_of(i)] + pair;
    });
    /* The compiler would put all this behind the wait for the product that it should overlap.
     * Pinning the result keeps it here. */
    ptx::pin(tile_sum);
  }

  float shift_[2];
  float sum_[2], top_[2]; /* this lane's share */
  /* Whether some row of the warp has a large shift. A row that has seen no key counts as such. */
  bool has_large_shift_;
};

}  // namespace ig
#endif
