/* The full tier's logits: softcap, ALiBi and bias, on a warp's fragment of dot products. Every
 * family calls these in both passes, so all round a logit alike. */
#ifndef IG_CORE_ATTENTION_SCORE_TERMS_CUH
#define IG_CORE_ATTENTION_SCORE_TERMS_CUH

#include "core/attention/dropout.cuh"
#include "core/attention/key_ranges.cuh"
#include "core/attention/sequence.cuh"
#include "core/attention/tiers.h"

namespace ig {

template <ig_tier kTier>
constexpr bool kHasTable = ig_tier_has(kTier, IG_OPTION_TILE_TABLE);
template <ig_tier kTier>
constexpr bool kHasDropout = ig_tier_has(kTier, IG_OPTION_DROPOUT);
/* So has the full tier, whose logits may also have a bias. */
template <ig_tier kTier>
constexpr bool kHasShaping = ig_tier_has(kTier, IG_OPTION_SHAPING);

/* What all the scores of one head of one sequence share. */
struct HeadTerms {
  ig_dropout_stream stream;
  SequenceHead place; /* these two are set in tiers with a table, as the full one is */
  HeadRanges ranges;
  float slope;

  template <ig_tier kTier>
  IG_DEVICE void find(const ig_score_terms &terms, const Sequence &own, int head) {
    const int sequence = own.index;
    if (kHasDropout<kTier> && terms.dropout.threshold != 0) {
      stream = dropout_stream(terms, sequence, head);
    }
    if (kHasTable<kTier>) {
      place = {sequence, head};
      ranges = HeadRanges::of(terms.masks.ranges, own, head);
    }
    const ig_tensor &alibi = terms.alibi;
    if (!kHasShaping<kTier> || alibi.ndim == 0) return;
    slope = terms.slope_factor *
            static_cast<const float *>(alibi.data)[SequenceHead{sequence, head}.offset_in(alibi)];
  }
};

constexpr float kSeriesLimit = 0.625F;

/* A minimax fit up to that limit, with a relative error of 1.2e-7. */
IG_DEVICE float tanh_series(float x) {
  const float square = x * x;
  float sum = ptx::fma(square, 0.0152268957F, -0.0519716134F);
  sum = ptx::fma(sum, square, 0.133087138F);
  sum = ptx::fma(sum, square, -0.333323761F);
  return x * ptx::fma(sum, square, 1);
}

/* tanh(x), from the base-2 logarithm of exp(2 x). It cancels for small x. */
IG_DEVICE float tanh_of_power(float power) {
  return ptx::fma(ptx::reciprocal(ptx::exp2(power) + 1), -2, 1);
}

template <int kCount>
IG_DEVICE float largest_size(const float (&values)[kCount]) {
  float largest[4];
  IG_UNROLL for (int i = 0; i < kCount; i++) {
    const float size = __builtin_fabsf(values[i]);
    largest[i % 4] = i < 4 ? size : ptx::max(largest[i % 4], size);
  }
  return ptx::max(ptx::max(largest[0], largest[1]), ptx::max(largest[2], largest[3]));
}

/* The compiler would move work ahead of a branch, where it takes twice the registers. It cannot do
 * that with work that needs a shuffle's result. All lanes hold the same value, so it stays. */
IG_DEVICE float after_branch(float value) { return ptx::shuffle_xor(value, 1); }

/* Replaces each x by tanh(scale * x), to f32 accuracy. A warp whose values are all small needs
 * only the series, and no value's bits depend on which way its warp went. */
template <int kCount>
IG_DEVICE void take_tanh(float (&values)[kCount], float scale) {
  if (!ptx::any(__builtin_fabsf(largest_size(values) * scale) > kSeriesLimit)) {
    IG_UNROLL for (int i = 0; i < kCount; i++) values[i] = tanh_series(values[i] * scale);
    return;
  }
  scale = after_branch(scale);
  IG_UNROLL for (int i = 0; i < kCount; i++) {
    const float value = values[i] * scale;
    const float far = tanh_of_power(value * (2 * kLog2E));
    values[i] = __builtin_fabsf(value) > kSeriesLimit ? far : tanh_series(value);
  }
}

/* A warp's fragment among a sequence's scores. With kTransposed its rows are keys. With kCrowded
 * few registers are left for loads. */
template <bool kTransposed, bool kCrowded = kTransposed>
class ScorePlace {
 public:
  IG_DEVICE ScorePlace(const ig_geometry &geometry, const Sequence &sequence, int first_query,
                       int first_key)
      : first_row_(kTransposed ? first_key : first_query),
        first_column_(kTransposed ? first_query : first_key),
        rows_(kTransposed ? sequence.k.count : sequence.q.count),
        columns_(kTransposed ? sequence.q.count : sequence.k.count),
        diagonal_(geometry.bottom_right != 0 ? sequence.k.count - sequence.q.count : 0) {}

  /* Turns dot products into what the softmax gets; with a softcap, it takes them after take_tanh.
   */
  template <typename Element, int kCount>
  IG_DEVICE void make_logits(float (&values)[kCount], const ig_score_terms &terms,
                             const HeadTerms &head) const {
    float factor = terms.first_factor;
    if (terms.alibi.ndim != 0) {
      IG_UNROLL for (int i = 0; i < kCount; i++) values[i] *= factor;
      add_alibi<true>(values, terms, head.slope);
      factor = terms.second_factor;
    }
    if (terms.bias.ndim == 0) {
      IG_UNROLL for (int i = 0; i < kCount; i++) values[i] *= factor;
      return;
    }
    const int64_t offset = head.place.offset_in(terms.bias);
    if (terms.bias.dtype == IG_F32) {
      add_bias(values, factor, terms, static_cast<const float *>(terms.bias.data) + offset);
    } else if constexpr (!std::is_same_v<Element, float>) {
      add_bias(values, factor, terms, static_cast<const Element *>(terms.bias.data) + offset);
    }
  }

  /* With kFar, q_start and k_start may be so far apart that f32 rounds a distance. It is then
   * rounded once, so that it does not depend on where a kernel's fragment starts. */
  template <bool kFar = false, int kCount>
  IG_DEVICE void add_alibi(float (&values)[kCount], const ig_score_terms &terms,
                           float slope) const {
    const int lane = lane_index();
    const int64_t lead = int64_t{terms.q_start} - terms.k_start + diagonal_;
    const int along = first_column_ + lane % 4 * 2 - first_row_ - lane / 4;
    const int64_t distance = kTransposed ? along + lead : along - lead;
    const int64_t far = kFar ? distance & ~int64_t{1023} : 0;
    const auto near = static_cast<float>(distance - far);
    IG_UNROLL for (int i = 0; i < kCount; i++) {
      float own = near + static_cast<float>(column_of(i) - 8 * half_of(i));
      if constexpr (kFar) own += static_cast<float>(far);
      values[i] = ptx::fma(-slope, __builtin_fabsf(own), values[i]);
    }
  }

 private:
  static IG_DEVICE int column_of(int i) { return i / 4 * 8 + i % 2; }

  /* Makes each value times `factor` plus its bias. It reads nothing outside the sequence, where a
   * bias may hold anything. */
  template <typename Stored, int kCount>
  IG_DEVICE void add_bias(float (&values)[kCount], float factor, const ig_score_terms &terms,
                          const Stored *bias) const {
    const int lane = lane_index();
    const int64_t row_stride = terms.bias.strides[kTransposed ? 3 : 2];
    const int64_t column_stride = terms.bias.strides[kTransposed ? 2 : 3];
    int64_t offsets[2];
    IG_UNROLL for (int half = 0; half < 2; half++) {
      offsets[half] = clamp(first_row_ + row_in_warp(lane, half), 0, rows_ - 1) * row_stride +
                      (first_column_ + lane % 4 * 2) * column_stride;
    }
    if (!kCrowded && terms.bias_in_pairs != 0 && first_column_ + 2 * kCount <= columns_) {
      IG_UNROLL for (int i = 0; i < kCount; i += 2) {
        const auto pair =
            *reinterpret_cast<const Vector<Stored, 2> *>(bias + offsets[half_of(i)] + column_of(i));
        values[i] = ptx::fma(values[i], factor, ptx::to_float(pair.at[0]));
        values[i + 1] = ptx::fma(values[i + 1], factor, ptx::to_float(pair.at[1]));
      }
      return;
    }
    if (kTransposed && column_stride == 0) { /* as for padding */
      const float own[2] = {ptx::to_float(bias[offsets[0]]), ptx::to_float(bias[offsets[1]])};
      IG_UNROLL for (int i = 0; i < kCount; i++) values[i] =
          ptx::fma(values[i], factor, own[half_of(i)]);
      return;
    }
    /* A batch of loads is in flight at once. */
    constexpr int kMost = kCrowded ? 16 : 32;
    constexpr int kBatch = kCount % kMost == 0 ? kMost : kCount;
    if (kTransposed && sizeof(Stored) == 2 && terms.bias_is_near != 0 &&
        first_column_ + 2 * kCount <= columns_) {
      int stride = static_cast<int>(column_stride);
      IG_UNROLL for (int i = 0; i < kCount; i++) {
        if (i % kBatch == 0)
          stride = static_cast<int>(ptx::shuffle_xor(stride, 1)); /* ends a batch */
        const Stored *row = bias + offsets[half_of(i)];
        values[i] = ptx::fma(values[i], factor, ptx::to_float(row[int64_t{stride} * column_of(i)]));
      }
      return;
    }
    const int left = columns_ - first_column_ - lane % 4 * 2;
    IG_UNROLL for (int first = 0; first < kCount; first += kBatch) {
      if (first_column_ + 2 * first >= columns_) break;
      IG_UNROLL for (int half = 0; half < 2; half++) {
        IG_UNROLL for (int i = first + 2 * half; i < first + kBatch; i += i % 2 == 0 ? 1 : 3) {
          Stored term = {};
          if (column_of(i) < left) term = bias[offsets[half]];
          values[i] = ptx::fma(values[i], factor, ptx::to_float(term));
          offsets[half] = ptx::opaque(offsets[half] + (i % 2 == 0 ? 1 : 7) * column_stride);
        }
      }
    }
  }

  int first_row_, first_column_;
  int rows_, columns_; /* rows_ is not 0 */
  int diagonal_;
};

}  // namespace ig
#endif
