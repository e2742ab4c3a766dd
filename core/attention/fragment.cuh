/* A warp's 16 rows of a matrix product, in registers. Value i of lane l is in row
 * l / 4 + 8 * (i / 2 % 2) and column 8 * (i / 4) + 2 * (l % 4) + i % 2, so a lane holds two rows
 * and a row lives in four lanes. */
#ifndef IG_CORE_ATTENTION_FRAGMENT_CUH
#define IG_CORE_ATTENTION_FRAGMENT_CUH

#include "core/attention/geometry.h"
#include "core/attention/span.cuh"
#include "core/device/warp.cuh"

namespace ig {

constexpr float kInfinity = __builtin_huge_valf();
constexpr float kLog2E = 1.44269504088896341F;

/* Which of a lane's two rows holds value i, and where that row is among the warp's. */
IG_DEVICE int half_of(int i) { return i / 2 % 2; }
IG_DEVICE int row_in_warp(int lane, int half) { return lane / 4 + 8 * half; }

IG_DEVICE float row_max(float value) {
  value = ptx::max(value, ptx::shuffle_xor(value, 1));
  return ptx::max(value, ptx::shuffle_xor(value, 2));
}

IG_DEVICE float row_sum(float value) {
  value += ptx::shuffle_xor(value, 1);
  return value + ptx::shuffle_xor(value, 2);
}

template <int kCount>
IG_DEVICE void fill(float (&values)[kCount], float value) {
  IG_UNROLL for (int i = 0; i < kCount; i++) values[i] = value;
}

/* The values from column kFirst up to column kEnd. */
template <int kFirst, int kEnd, int kCount>
IG_DEVICE auto columns_of(const float (&values)[kCount]) -> const float (&)[(kEnd - kFirst) / 2] {
  return reinterpret_cast<const float(&)[(kEnd - kFirst) / 2]>(values[kFirst / 2]);
}

/* Parts of a fragment. Each calls visit(i) for the values that it has of a lane's kCount. */
struct AllValues {
  template <int kCount, typename Visit>
  IG_DEVICE void visit(Visit visit) const {
    IG_UNROLL for (int i = 0; i < kCount; i++) visit(i);
  }
};

struct FirstColumns {
  static constexpr int kRun = 32; /* it has whole runs, and the first at least */
  int columns;

  template <int kCount, typename Visit>
  IG_DEVICE void visit(Visit visit) const {
    IG_UNROLL for (int first = 0; first < kCount; first += kRun / 2) {
      if (first > 0 && 2 * first >= columns) break;
      IG_UNROLL for (int i = first; i < first + kRun / 2; i++) visit(i);
    }
  }
};

/* One bit for each of this lane's columns before `end`, of at most 128. */
IG_DEVICE uint32_t columns_before(int lane, int end) {
  const int past = clamp(end - 2 * (lane % 4), 0, 128);
  const int count = 2 * (past / 8) + lesser(past % 8, 2);
  return static_cast<uint32_t>((uint64_t{1} << count) - 1);
}

IG_DEVICE uint32_t columns_in(int lane, Span span, int first_column) {
  return columns_before(lane, span.end - first_column) &
         ~columns_before(lane, span.begin - first_column);
}

IG_DEVICE bool has_bit(const uint32_t (&bits)[2], int i) {
  return (bits[half_of(i)] & (1U << (i / 4 * 2 + i % 2))) != 0;
}

/* Replaces the values whose bit in their row's `visible` is clear. It selects, so no NaN stays. */
template <int kCount>
IG_DEVICE void hide(float (&values)[kCount], const uint32_t (&visible)[2], float replacement) {
  static_assert(kCount <= 64);
  IG_UNROLL for (int i = 0; i < kCount; i++) {
    if (!has_bit(visible, i)) values[i] = replacement;
  }
}

/* Stores one of a lane's two rows in f32, a pair at a time. `start` is where its first pair goes,
 * and `columns` of the row are left from there on. If that is odd, the last pair reaches one
 * further. */
template <int kCount>
IG_DEVICE void store_f32_row(float *start, int columns, int half, const float (&values)[kCount]) {
  IG_UNROLL for (int i = 2 * half; i < kCount; i += 4) {
    const int across = i / 4 * 8;
    if (across >= columns) continue;
    *reinterpret_cast<Vector<float, 2> *>(start + across) = {{values[i], values[i + 1]}};
  }
}

/* Word j of the row's lane l changes places with word l of lane j. */
IG_DEVICE void transpose_in_row(uint32_t (&words)[4], int lane) {
  IG_UNROLL for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = (lane & bit) != 0;
    IG_UNROLL for (int j = 0; j < 4; j++) {
      if ((j & bit) != 0) continue;
      const uint32_t received = ptx::shuffle_xor(upper ? words[j] : words[j + bit], bit);
      words[j] = upper ? received : words[j];
      words[j + bit] = upper ? words[j + bit] : received;
    }
  }
}

/* By a warp. Rounds a lane's two rows, and stores them 16 bytes at a time from their `starts` on.
 * Each has `columns` left, a multiple of 8, and no row of the warp has more than `most_columns`. */
template <typename Element, int kCount>
IG_DEVICE void store_rounded_rows(Element *data, const int64_t (&starts)[2],
                                  const int (&columns)[2], int most_columns,
                                  const float (&values)[kCount]) {
  const int lane = lane_index();
  const int column = lane % 4 * 8;
  IG_UNROLL for (int vector = 0; vector < kCount / 8; vector++) {
    const int half = vector % 2;
    const int across = vector / 2 * 32;
    if (vector % 8 == 0 && across >= most_columns) break;
    Vector<uint32_t, 4> words = {};
    IG_UNROLL for (int j = 0; j < 4; j++) {
      const int i = across / 2 + 4 * j + 2 * half;
      words.at[j] = ptx::pack<Element>(values[i], values[i + 1]);
    }
    transpose_in_row(words.at, lane);
    if (across < columns[half] - column) {
      *reinterpret_cast<Vector<uint32_t, 4> *>(data + column + starts[half] + across) = words;
    }
  }
}

/* The low (0) or high (1) element of a word. */
template <typename Element>
IG_DEVICE float unpack(uint32_t word, int which) {
  return ptx::to_float(Element{static_cast<uint16_t>(word >> (16 * which))});
}

/* Rounded values, as the left operand of a product: four words for each 16 columns. */
template <int kColumns>
struct Packed {
  static constexpr int kSteps = kColumns / 16;
  uint32_t words[kSteps][4];

  /* Of a lane's first kRows rows. */
  template <typename Element, int kRows = 2>
  IG_DEVICE void round(const float (&values)[kColumns / 2]) {
    IG_UNROLL for (int i = 0; i < kColumns / 4; i++) {
      if (half_of(2 * i) >= kRows) continue;
      words[i / 4][i % 4] = ptx::pack<Element>(values[2 * i], values[2 * i + 1]);
    }
  }
};

}  // namespace ig
#endif
