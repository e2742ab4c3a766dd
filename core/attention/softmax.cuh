/* The online softmax of a lane's two rows. */
#ifndef IG_CORE_ATTENTION_SOFTMAX_CUH
#define IG_CORE_ATTENTION_SOFTMAX_CUH

#include <cfloat>

#include "core/attention/lse.cuh"

namespace ig {

/* What some keys give a row beside its accumulator of O. */
struct RowSums {
  float shift, sum;
  float max_logit; /* only in the full tier */

  /* The shift is not -inf, so that a hidden score less the shift is no NaN. */
  static IG_DEVICE RowSums of_no_key() { return {-FLT_MAX, 0, -kInfinity}; }
};

struct RowTotals {
  RowSums sums[2];
  float inverse[2]; /* of the weights' sum; 0 for a row that saw no key */
  Lse lse[2];

  IG_DEVICE void set(int half, RowSums row) {
    sums[half] = row;
    inverse[half] = row.sum == 0 ? 0 : ptx::reciprocal(row.sum);
    lse[half] = Lse::of({row.shift, 0}, row.sum);
  }

  /* An element of O. Adding 0 drops the sign of a zero, which hidden keys may have changed. */
  IG_DEVICE float output(int half, float accumulated) const {
    return ptx::fma(accumulated, inverse[half], 0);
  }

  /* One more logit, with no value. */
  IG_DEVICE void add_sink(int half, float sink) {
    const Joined all = Joined::of(lse[half], {sink, 0});
    inverse[half] *= all.share[0];
    lse[half] = all.lse;
  }
};

/* The halves of a tile's columns that all of a warp's rows skip. Their values are 0, and stay. The
 * last quarter may be skipped alone, as where the keys end. A flag for each quarter would cost a
 * causal diagonal more than it saves. */
struct Skipped {
  bool halves[2], last_quarter;

  template <int kCount, typename Visit>
  IG_DEVICE void visit(Visit visit) const {
    const auto visit_run = [&](int begin, int end) {
      IG_UNROLL for (int i = begin; i < end; i++) visit(i);
    };
    if (!halves[0]) visit_run(0, kCount / 2);
    if (halves[1]) return;
    visit_run(kCount / 2, kCount * 3 / 4);
    if (!last_quarter) visit_run(kCount * 3 / 4, kCount);
  }
};

/* Hides scores as `hide` does, but passes over a half that is seen whole, or not at all. */
template <bool kSkipsQuarter>
IG_DEVICE Skipped hide_by_halves(float (&scores)[64], const uint32_t (&visible)[2]) {
  const auto sees_none = [&](uint32_t bits) {
    return !ptx::any(((visible[0] | visible[1]) & bits) != 0);
  };
  Skipped skipped;
  bool is_whole[2];
  IG_UNROLL for (int part = 0; part < 2; part++) {
    const uint32_t bits = 0xffffU << (16 * part);
    skipped.halves[part] = sees_none(bits);
    is_whole[part] = !ptx::any((visible[0] & visible[1] & bits) != bits);
  }
  skipped.last_quarter = kSkipsQuarter && sees_none(0xff000000U);
  IG_UNROLL for (int part = 0; part < 2; part++) {
    if (is_whole[part]) continue;
    IG_UNROLL for (int i = 32 * part; i < 32 * part + 32; i++) {
      const bool is_skipped =
          kSkipsQuarter && i >= 48 ? skipped.last_quarter : skipped.halves[part];
      if (!has_bit(visible, i)) scores[i] = is_skipped ? 0 : -kInfinity;
    }
  }
  return skipped;
}

constexpr int kUsualSlackBits = 8;
/* f16 holds a weight of 2^15. bf16 holds any, and with 2^40 a shift seldom moves even under sharp
 * logits, while f32 has room for the sums. */
template <typename Element>
constexpr int kSm90SlackBits = IsBf16<Element>::value ? 40 : 15;

/* The online softmax of one segment of keys. Weights are exp(logit - shift). The rule: a row's
 * shift moves up to a tile's largest logit if that exceeds it by kSlackBits in base 2, as the first
 * visible one does. So most tiles skip the exchange between lanes and the rescaling of the output.
 * Each row decides alone, and a row that stays is multiplied by exactly 1. Only the full tier has
 * max_logit, and terms that may be natural. Without those, one fma takes a score to base 2 and
 * subtracts the shift. With kNatural they always are. */
template <bool kFull, int kSlackBits = kUsualSlackBits, bool kNatural = false>
class OnlineSoftmax {
 public:
  /* Factors for what was summed under the former shifts. */
  struct Rescale {
    bool needed;
    float factor[2];
  };

  /* Turns scores into weights. If a shift moves, it first calls rescale_output(Rescale). */
  template <int kCount, typename RescaleOutput, typename Part = AllValues>
  IG_DEVICE void add(float (&scores)[kCount], const ig_score_terms &terms,
                     RescaleOutput rescale_output, Part part = {}) {
    float top[2];
    largest(scores, terms, top, part);
    Shifts shifts = plain_shifts();
    /* One branch guards all that is rare, since each that is taken costs as much as ten adds. */
    const auto is_rare = [&](int half) {
      return exceeds(half, top[half]) || is_large(shift_[half]);
    };
    if (is_natural(terms) || ptx::any(is_rare(0) || is_rare(1))) {
      Rescale rescale = {false, {1, 1}};
      apply_rule(top, rescale);
      if (rescale.needed) rescale_output(rescale);
      caution_ = 0; /* so that it takes no register from tile to tile */
      note_shifts();
      shifts = lower_large(scores, terms, part);
    }
    float tile_sum[2];
    exponentiate(scores, terms, shifts, tile_sum, part);
    take(tile_sum);
  }

  IG_DEVICE bool is_moved_by(float score, const ig_score_terms &terms) const {
    const float logit = logit_of(score, terms);
    return exceeds(0, logit) || exceeds(1, logit);
  }

  /* `add` for scores that move no shift, where no logit is large. */
  template <int kCount>
  IG_DEVICE void add_bounded(float (&scores)[kCount], const ig_score_terms &terms) {
    float tile_sum[2];
    exponentiate(scores, terms, plain_shifts(), tile_sum);
    take(tile_sum);
  }

  /* Whether it is worth guessing that no shift moves. After a miss it is not, until the shifts have
   * been still for a while. */
  IG_DEVICE bool guesses() const { return caution_ == 0; }

  /* The bits of `add` for a lane's first kRows rows, without a look for the largest logits. False
   * if the weights prove too large for that: the scores are then lost, and nothing is added. */
  template <int kRows, int kCount>
  IG_DEVICE bool add_guess(float (&scores)[kCount], const ig_score_terms &terms) {
    static_assert(!kFull, "max_logit needs every tile's largest");
    float tile_sum[2];
    exponentiate<kRows>(scores, terms, plain_shifts(), tile_sum);
    if (may_have_moved(tile_sum)) return false;
    take(tile_sum);
    return true;
  }

  /* The bits of `add`, where add_guess has missed or would not do. It calls prepare(false) to mask
   * the scores. prepare(true) must first compute them anew. */
  template <int kCount, typename Prepare>
  IG_DEVICE Rescale add_warily(float (&scores)[kCount], const ig_score_terms &terms, bool missed,
                               Prepare prepare) {
    Rescale rescale = {false, {1, 1}};
    float tile_sum[2];
    IG_NO_UNROLL for (;; missed = true) {
      const Skipped skipped = prepare(missed);
      const bool looks = missed || !guesses();
      if (looks) {
        float top[2];
        largest(scores, terms, top, skipped);
        apply_rule(top, rescale);
        if (rescale.needed) note_shifts();
        if (missed || (rescale.needed && caution_ >= kWaryTile)) {
          caution_ = kWariness | (caution_ & (kLarge | kKeyless));
        }
        if (caution_ >= kWaryTile) caution_ -= kWaryTile;
      }
      exponentiate(scores, terms, lower_large(scores, terms, skipped), tile_sum, skipped);
      if (looks || !may_have_moved(tile_sum)) break;
    }
    take(tile_sum);
    return rescale;
  }

  /* The bits of start_empty and then `add`. */
  template <int kCount, typename Part = AllValues>
  IG_DEVICE void start(float (&scores)[kCount], const ig_score_terms &terms, Part part = {}) {
    if constexpr (kFull) fill(top_, -kInfinity);
    float top[2];
    largest(scores, terms, top, part);
    IG_UNROLL for (int half = 0; half < 2; half++) {
      shift_[half] = ptx::max(row_max(top[half]), RowSums::of_no_key().shift);
    }
    note_shifts();
    exponentiate(scores, terms, lower_large(scores, terms, part), sum_, part);
  }

  /* A new segment, before any tile. */
  IG_DEVICE void start_empty() {
    fill(top_, -kInfinity);
    fill(shift_, RowSums::of_no_key().shift);
    fill(sum_, 0);
    caution_ |= kKeyless;
  }

  IG_DEVICE RowSums sums(int half) const {
    return {shift_[half], row_sum(sum_[half]), kFull ? row_max(top_[half]) : 0};
  }

 private:
  using Shifts = Vector<float, 2>; /* in base 2 */
  static constexpr float kSlack = kSlackBits * kLn2;
  /* Safely less than the weight of a logit that moves the shift. */
  static constexpr float kMostWeight = 0.9F * static_cast<float>(uint64_t{1} << kSlackBits);
  static constexpr int kLarge = 1, kKeyless = 2, kWaryTile = 4;
  /* A miss costs as much as looking first in about twenty tiles. */
  static constexpr int kWariness = 48 * kWaryTile;

  static IG_DEVICE bool is_natural(const ig_score_terms &terms) {
    return kNatural || (kFull && terms.is_natural != 0);
  }

  static IG_DEVICE float logit_of(float score, const ig_score_terms &terms) {
    return is_natural(terms) ? score : score * __builtin_fabsf(terms.scale);
  }

  IG_DEVICE bool exceeds(int half, float logit) const { return logit - shift_[half] > kSlack; }

  /* A lane's sum is no less than any of its weights. */
  static IG_DEVICE bool may_have_moved(const float (&tile_sum)[2]) {
    return ptx::any(ptx::max(tile_sum[0], tile_sum[1]) > kMostWeight);
  }

  /* `top` has this lane's largest logits. */
  IG_DEVICE void apply_rule(const float (&top)[2], Rescale &rescale) {
    rescale.needed = ptx::any(exceeds(0, top[0]) || exceeds(1, top[1]));
    if (!rescale.needed) return;
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const float logit = row_max(top[half]);
      if (exceeds(half, logit)) move(half, logit, rescale);
    }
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
    const auto is_keyless = [&](int half) { return shift_[half] == RowSums::of_no_key().shift; };
    const auto needs_lowering = [&](int half) {
      return is_large(shift_[half]) && !is_keyless(half);
    };
    caution_ &= ~(kLarge | kKeyless);
    if (ptx::any(needs_lowering(0) || needs_lowering(1))) caution_ |= kLarge;
    if (ptx::any(is_keyless(0) || is_keyless(1))) caution_ |= kKeyless;
  }

  /* This lane's largest logits. */
  template <int kCount, typename Part>
  IG_DEVICE void largest(const float (&scores)[kCount], const ig_score_terms &terms,
                         float (&top)[2], Part part) {
    float chains[4];
    fill(chains, -kInfinity);
    part.template visit<kCount>(
        [&](int i) { chains[i % 4] = i < 4 ? scores[i] : ptx::max(chains[i % 4], scores[i]); });
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int first = 2 * half;
      top[half] = logit_of(ptx::max(chains[first], chains[first + 1]), terms);
      if constexpr (kFull) top_[half] = ptx::max(top_[half], top[half]);
    }
  }

  IG_DEVICE Shifts plain_shifts() const { return {{shift_[0] * kLog2E, shift_[1] * kLog2E}}; }

  /* Takes a large row's shift out of its scores, and gives what is left to subtract. Natural logits
   * all go so. */
  template <int kCount, typename Part>
  IG_DEVICE Shifts lower_large(float (&scores)[kCount], const ig_score_terms &terms,
                               Part part) const {
    if (is_natural(terms)) {
      part.template visit<kCount>([&](int i) { scores[i] -= shift_[half_of(i)]; });
      return {};
    }
    Shifts shifts = plain_shifts();
    IG_UNROLL for (int half = 0; half < 2; half++) {
      if (is_large(shift_[half])) shifts.at[half] = 0;
    }
    if ((caution_ & kLarge) == 0) return shifts;
    part.template visit<kCount>([&](int i) {
      const float shift = shift_[half_of(i)];
      if (!is_large(shift)) return;
      scores[i] = lowered_score(scores[i], {shift, 0}, __builtin_fabsf(terms.scale),
                                __builtin_fabsf(terms.inverse_scale));
    });
    return shifts;
  }

  template <int kRows = 2, int kCount, typename Part = AllValues>
  IG_DEVICE void exponentiate(float (&scores)[kCount], const ig_score_terms &terms, Shifts shifts,
                              float (&tile_sum)[2], Part part = {}) const {
    const float to_power = is_natural(terms) ? kLog2E : __builtin_fabsf(terms.scale_log2);
    fill(tile_sum, 0);
    part.template visit<kCount>([&](int i) {
      if (half_of(i) >= kRows) return;
      scores[i] = ptx::exp2(ptx::fma(scores[i], to_power, -shifts.at[half_of(i)]));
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
  /* kLarge if some row of the warp has a large shift, kKeyless if one has seen no key, and
   * kWaryTile for each tile to come in which it will not guess. They share a register. */
  int caution_ = 0;
};

}  // namespace ig
#endif
