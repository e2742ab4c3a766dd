/* A warp's two kinds of matrix product. It holds kFragments fragments (core/attention/fragment.cuh)
 * of 16 rows, which share each read of the right operand. Terms are added 16 at a time, ascending.
 */
#ifndef IG_CORE_PORTABLE_PRODUCTS_CUH
#define IG_CORE_PORTABLE_PRODUCTS_CUH

#include "core/portable/tile.cuh"

namespace ig::portable {

/* Unlike lane_index, the compiler may keep what follows from this in registers. */
IG_DEVICE uint32_t steady_lane() { return static_cast<uint32_t>(ptx::thread_index()) % kWarpSize; }

/* ---- bf16 and f16 ---- */

/* Adds a product of 16 x 16 by 16 x 16 to the accumulator from `column` on. */
template <typename Element, int kCount>
IG_DEVICE void add_square(float (&accumulator)[kCount], int column, const uint32_t (&a)[4],
                          const uint32_t (&b)[4]) {
  IG_UNROLL for (int side = 0; side < 2; side++) {
    const int first = column / 2 + 4 * side;
    const int word = 2 * side;
    float part[4] = {accumulator[first], accumulator[first + 1], accumulator[first + 2],
                     accumulator[first + 3]};
    ptx::mma<Element>(part, a, b[word], b[word + 1]);
    IG_UNROLL for (int i = 0; i < 4; i++) accumulator[first + i] = part[i];
  }
}

/* Where a lane starts to read a warp's rows of the left operand. */
template <typename Left>
IG_DEVICE auto left_start(const Left &left, int first_row, uint32_t lane) {
  return left.at(lane % 16, lane / 16 * 8) + left.further(first_row, 0);
}

/* The first kHeld columns of those rows, for a warp that has the registers to keep them. */
template <int kFragments, int kHeld>
struct HeldColumns {
  uint32_t words[kHeld > 0 ? kHeld / 16 : 1][kFragments][4];

  template <typename Left>
  IG_DEVICE void read(const Left &left, int first_row) {
    const auto *start = left_start(left, first_row, steady_lane());
    IG_UNROLL for (int term = 0; term < kHeld; term += 16) {
      IG_UNROLL for (int fragment = 0; fragment < kFragments; fragment++) {
        ptx::load_matrices(words[term / 16][fragment], start + left.further(16 * fragment, term));
      }
    }
  }
};

/* accumulator += A B^T, where A is the rows of `left` from `first_row` on. kKeysLeft says that A is
 * of the keys' side. A dot product has the same bits either way, and in any chunks of columns: a
 * large logit whose last bit differed between two kernels would have another weight. */
template <bool kKeysLeft, int kHeld = 0, typename Element, int kLeftRows, int kRows, int kWidth,
          int kFragments>
IG_DEVICE void add_dots(float (&accumulator)[kFragments][kRows / 2],
                        const Tile<Element, kLeftRows, kWidth> &left, int first_row,
                        const Tile<Element, kRows, kWidth> &right,
                        const HeldColumns<kFragments, kHeld> &held = {}) {
  const uint32_t lane = steady_lane();
  const Element *a_start = left_start(left, first_row, lane);
  const Element *b_start = right.at(lane % 8 + lane / 16 * 8, lane & 8);
  IG_UNROLL for (int term = 0; term < kWidth; term += 16) {
    uint32_t read[kFragments][4];
    IG_UNROLL for (int fragment = 0; term >= kHeld && fragment < kFragments; fragment++) {
      ptx::load_matrices(read[fragment], a_start + left.further(16 * fragment, term));
    }
    const auto &a = term < kHeld ? held.words[term / 16] : read;
    IG_UNROLL for (int row = 0; row < kRows; row += 16) {
      uint32_t b[4];
      ptx::load_matrices(b, b_start + right.further(row, term));
      IG_UNROLL for (int fragment = 0; fragment < kFragments; fragment++) {
        add_square<Element>(accumulator[fragment], row, a[fragment], b);
      }
    }
  }
}

/* accumulator += W B, where W is `weights`, rounded to the element type. */
template <typename Element, int kRows, int kWidth, int kFragments>
IG_DEVICE void add_weighted(float (&accumulator)[kFragments][kWidth / 2],
                            const float (&weights)[kFragments][kRows / 2],
                            const Tile<Element, kRows, kWidth> &right) {
  const uint32_t lane = steady_lane();
  const Element *b_start = right.at(lane % 16, lane / 16 * 8);
  Packed<kRows> a[kFragments];
  IG_UNROLL for (int fragment = 0; fragment < kFragments; fragment++) {
    a[fragment].template round<Element>(weights[fragment]);
  }
  IG_UNROLL for (int term = 0; term < kRows; term += 16) {
    IG_UNROLL for (int column = 0; column < kWidth; column += 16) {
      uint32_t b[4];
      ptx::load_matrices_transposed(b, b_start + right.further(term, column));
      IG_UNROLL for (int fragment = 0; fragment < kFragments; fragment++) {
        add_square<Element>(accumulator[fragment], column, a[fragment].words[term / 16], b);
      }
    }
  }
}

/* ---- f32 ---- */

/* Four floats, each as the nearest TF32 and the rest. Together they lose one bit at most. */
struct Split {
  uint32_t high[4], low[4];

  static IG_DEVICE Split of(const float (&values)[4]) {
    Split split = {};
    IG_UNROLL for (int i = 0; i < 4; i++) {
      split.high[i] = ptx::round_to_tf32(values[i]);
      split.low[i] = ptx::float_bits(values[i] - ptx::float_from_bits(split.high[i]));
    }
    return split;
  }

  /* Of four matrices of 8 x 4 floats. */
  static IG_DEVICE Split load(const float *row) {
    uint32_t words[4];
    ptx::load_matrices(words, row);
    return of({ptx::float_from_bits(words[0]), ptx::float_from_bits(words[1]),
               ptx::float_from_bits(words[2]), ptx::float_from_bits(words[3])});
  }
};

/* A product of 16 x 16 by 16 x 8 is that of the high parts, plus those of a high and a low part.
 * Tensor cores truncate what they add, so they only hold short sums of the former. */
IG_DEVICE void add_high(float (&accumulator)[4], const Split (&a)[2], const Split &b) {
  IG_UNROLL for (int i = 0; i < 4; i += 2)
      ptx::mma_tf32(accumulator, a[i / 2].high, b.high[i], b.high[i + 1]);
}

template <bool kRightFirst = false>
IG_DEVICE void add_low(float (&accumulator)[4], const Split (&a)[2], const Split &b) {
  IG_UNROLL for (int i = 0; i < 4; i += 2) {
    if (kRightFirst) ptx::mma_tf32(accumulator, a[i / 2].high, b.low[i], b.low[i + 1]);
    ptx::mma_tf32(accumulator, a[i / 2].low, b.high[i], b.high[i + 1]);
    if (!kRightFirst) ptx::mma_tf32(accumulator, a[i / 2].high, b.low[i], b.low[i + 1]);
  }
}

template <bool kKeysLeft, int kLeftRows, int kRows, int kWidth>
IG_DEVICE void add_dots(float (&accumulator)[1][kRows / 2],
                        const Tile<float, kLeftRows, kWidth> &left, int first_row,
                        const Tile<float, kRows, kWidth> &right) {
  constexpr int kTerms = 32;
  const uint32_t lane = steady_lane();
  const float *a_start = left.at(lane % 16, lane / 16 * 4) + left.further(first_row, 0);
  const float *b_start = right.at(lane % 8, lane / 8 * 4);
  /* Unrolled further, the compiler splits too far ahead and runs out of registers. */
  IG_NO_UNROLL for (int first = 0; first < kWidth; first += kTerms) {
    float high[kRows / 8][4] = {};
    float low[kRows / 8][4] = {};
    IG_UNROLL for (int term = first; term < first + kTerms; term += 16) {
      const Split a[2] = {Split::load(a_start + term), Split::load(a_start + term + 8)};
      IG_UNROLL for (int row = 0; row < kRows; row += 8) {
        const Split b = Split::load(b_start + right.further(row, term));
        add_high(high[row / 8], a, b);
        add_low<kKeysLeft>(low[row / 8], a, b);
      }
    }
    IG_UNROLL for (int i = 0; i < kRows / 2; i++) {
      accumulator[0][i] += high[i / 4][i % 4] + low[i / 4][i % 4];
    }
  }
}

/* The terms are permuted so that each lane supplies the weights that it holds. */
template <int kRows, int kWidth>
IG_DEVICE void add_weighted(float (&accumulator)[1][kWidth / 2],
                            const float (&weights)[1][kRows / 2],
                            const Tile<float, kRows, kWidth> &right) {
  const uint32_t lane = steady_lane();
  const float *even = right.at(lane % 4 * 2, lane / 4);
  const float *odd = right.at(lane % 4 * 2 + 1, lane / 4);
  IG_UNROLL for (int term = 0; term < kRows; term += 16) {
    const float *w = &weights[0][term / 2];
    const Split a[2] = {Split::of({w[0], w[2], w[1], w[3]}), Split::of({w[4], w[6], w[5], w[7]})};
    IG_UNROLL for (int column = 0; column < kWidth; column += 8) {
      const int near = right.further(term, column);
      const int far = right.further(term + 8, column);
      const Split b = Split::of({even[near], odd[near], even[far], odd[far]});
      float part[4] = {};
      add_low(part, a, b);
      add_high(part, a, b);
      IG_UNROLL for (int i = 0; i < 4; i++) accumulator[0][column / 2 + i] += part[i];
    }
  }
}

}  // namespace ig::portable
#endif
