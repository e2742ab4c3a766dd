/* A short sequence's rows in shared memory, and a warp's products with them. Every sum takes its
 * terms 16 at a time, ascending, and so has the bits that it has in a longer call. */
#ifndef IG_CORE_SHORT_TILE_CUH
#define IG_CORE_SHORT_TILE_CUH

#include "core/portable/epilogue.cuh"
#include "core/portable/products.cuh"
#include "core/short/params.h"

namespace ig::short_sequences {

using portable::add_square;
using portable::dim_of;
using portable::steady_lane;
using portable::store_slab;

/* One fragment of kColumns scores, for a ScoreTile. */
template <typename ElementType, int kColumns>
struct Shape {
  using Element = ElementType;
  static constexpr int kStep = kColumns;
  static constexpr int kFragments = 1;
  static constexpr int kOwnSide = IG_QUERIES;
  static constexpr bool kCrowded = false;
  using Scores = float[1][kStep / 2];

  static IG_DEVICE int fragment_row(int /*fragment*/) { return 0; }
};

/* A warp's sums of up to a slab of columns. */
template <int kWidth>
constexpr int kSlabColumns = kWidth > 0 ? kWidth : IG_SLAB;
template <int kWidth>
using Slab = float[kSlabColumns<kWidth> / 2];

/* With a kWidth of 0, the width is known only at run time. */
template <typename Element, int kWidth>
class Tile {
 public:
  IG_DEVICE explicit Tile(ig_short_tile place, int first_row = 0)
      : pitch_(kWidth > 0 ? kWidth + kVector : place.pitch),
        start_(&ptx::shared_memory<Element>() + (place.start + first_row * pitch_)) {}

  IG_DEVICE Element *at(uint32_t row, uint32_t column) const {
    return start_ + (row * pitch_ + column);
  }

  /* The columns that products take, a multiple of 16. */
  IG_DEVICE int width() const { return static_cast<int>(pitch_) - kVector; }

  /* Calls visit(column) for each 16 of them. */
  template <typename Visit>
  IG_DEVICE void for_steps(Visit visit) const {
    if constexpr (kWidth > 0) {
      IG_UNROLL for (int column = 0; column < kWidth; column += 16) visit(column);
    } else {
      IG_NO_UNROLL for (int column = 0; column < width(); column += 16) visit(column);
    }
  }

  /* `threads` share out a head's `count` rows from `first_row` on. What lies past the sequence or
   * the head becomes 0, and is not read. */
  IG_DEVICE void load(const ig_tensor &tensor, const Rows &rows, int head, int first_row, int count,
                      int thread, int threads) const {
    constexpr int kRowLanes = kWidth == 32 ? 4 : 8;
    const int pass = threads / kRowLanes;
    const int64_t pass_stride = pass * tensor.strides[IG_AXIS_ROW];
    const auto first = static_cast<int>(static_cast<uint32_t>(thread) / kRowLanes);
    const int existing = rows.count - first_row;
    int column = (thread & (kRowLanes - 1)) * kVector;
    const Element *start = static_cast<const Element *>(tensor.data) +
                           row_offset(tensor, rows, head, first_row + first);
    IG_NO_UNROLL for (; kWidth > 0 || column < width(); column += kRowLanes * kVector) {
      const int bytes = 2 * clamp(dim_of(tensor) - column, 0, kVector);
      const Element *source = start + column;
      IG_NO_UNROLL for (int row = first; row < count; row += pass, source += pass_stride) {
        ptx::copy_async(at(row, column), source, row < existing ? bytes : 0);
      }
      if constexpr (kWidth > 0) break;
    }
  }

  /* The 16 x 16 elements from a corner on, as the left operand of a product. */
  IG_DEVICE void read_left(int row, int column, uint32_t (&words)[4]) const {
    const uint32_t lane = steady_lane();
    ptx::load_matrices(words, at(row + lane % 16, column + lane / 16 * 8));
  }

  IG_DEVICE void read_left_transposed(int row, int column, uint32_t (&words)[4]) const {
    const uint32_t lane = steady_lane();
    ptx::load_matrices_transposed(words, at(row + lane % 8 + lane / 16 * 8, column + (lane & 8)));
  }

  /* Adds `left` times the transpose of those elements to the accumulator, from `across` on. */
  template <int kCount>
  IG_DEVICE void add_dots(float (&accumulator)[kCount], int across, const uint32_t (&left)[4],
                          int row, int column) const {
    const uint32_t lane = steady_lane();
    uint32_t right[4];
    ptx::load_matrices(right, at(row + lane % 8 + lane / 16 * 8, column + (lane & 8)));
    add_square<Element>(accumulator, across, left, right);
  }

  /* Adds `weights` times 16 rows, of the slab that starts at `first_column`. */
  IG_DEVICE void add_weighted(Slab<kWidth> &accumulator, const uint32_t (&weights)[4], int row,
                              int first_column) const {
    const uint32_t lane = steady_lane();
    const Element *start = at(row + lane % 16, first_column + lane / 16 * 8);
    IG_UNROLL for (int column = 0; column < kSlabColumns<kWidth>; column += 16) {
      if (kWidth == 0 && first_column + column >= width()) break;
      uint32_t right[4];
      ptx::load_matrices_transposed(right, start + column);
      add_square<Element>(accumulator, column, weights, right);
    }
  }

  /* Rounds a fragment of 16 x 16 values into its corner. */
  IG_DEVICE void write(int row, int column, const float *values) const {
    const uint32_t lane = steady_lane();
    IG_UNROLL for (int i = 0; i < 8; i += 2) {
      Element *pair = at(row + lane / 4 + 8 * half_of(i), column + i / 4 * 8 + lane % 4 * 2);
      *reinterpret_cast<uint32_t *>(pair) = ptx::pack<Element>(values[i], values[i + 1]);
    }
  }

 private:
  static constexpr int kVector = 8;

  uint32_t pitch_;
  Element *start_;
};

}  // namespace ig::short_sequences
#endif
