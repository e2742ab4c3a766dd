/* Stores fragments: from registers where the output's rows are whole vectors of 16-bit elements,
 * and otherwise through shared memory, so that lanes write neighbouring columns. */
#ifndef IG_CORE_PORTABLE_EPILOGUE_CUH
#define IG_CORE_PORTABLE_EPILOGUE_CUH

#include "core/portable/tile.cuh"

namespace ig::portable {

IG_DEVICE int dim_of(const ig_tensor &tensor) {
  return static_cast<int>(tensor.shape[IG_AXIS_DIM]);
}

/* Stores a warp's 16 rows from `first_column` on, each value as scaled(half, value), where they
 * exist. */
template <typename Element, int kCount, typename Scaled>
IG_DEVICE void store_slab(const ig_tensor &tensor, const Rows &rows, HeadRow first,
                          int first_column, const float (&values)[kCount], Scaled scaled) {
  const int row = first.row + row_in_warp(lane_index(), 0);
  const int64_t start = row_offset(tensor, rows, first.head, row) + first_column;
  IG_UNROLL for (int column = 0; column < 2 * kCount; column += 32) {
    const int left = dim_of(tensor) - first_column - column;
    if (left <= 0) break;
    float part[16];
    IG_UNROLL for (int i = 0; i < 16; i++) part[i] = scaled(half_of(i), values[column / 2 + i]);
    store_rounded_rows(static_cast<Element *>(tensor.data) + column,
                       {start, start + 8 * tensor.strides[IG_AXIS_ROW]},
                       {row < rows.count ? left : 0, row + 8 < rows.count ? left : 0}, 32, part);
  }
}

/* A fragment for each warp. It takes the place of the mainloop's memory, after a barrier. */
template <int kWidth>
class Epilogue {
 public:
  /* Writes a warp's fragment, where it lies within the sequence and the output. */
  template <typename Element>
  IG_DEVICE void write(const float (&values)[kWidth / 2], const ig_attention_output &output,
                       const TileOrigin &place, int first_column) {
    if constexpr (!std::is_same_v<Element, float>) {
      const ig_tensor &tensor = output.tensor;
      if (output.in_vectors != 0 && tensor.dtype != IG_F32 && dim_of(tensor) % 8 == 0) {
        return store_slab<Element>(tensor, place.rows, {place.head, place.first_row}, first_column,
                                   values, [&](int, float value) { return value * output.scale; });
      }
    }
    put(values);
    store<Element>(output, place, first_column);
  }

  /* Into the calling warp's rows. */
  IG_DEVICE void put(const float (&values)[kWidth / 2]) {
    const int lane = lane_index();
    ptx::sync_warp();
    IG_UNROLL for (int i = 0; i < kWidth / 2; i += 2) {
      float *row = rows_[first_own_row() + row_in_warp(lane, half_of(i))];
      const int column = i / 4 * 8 + lane % 4 * 2;
      *reinterpret_cast<Vector<float, 2> *>(row + column) = {{values[i], values[i + 1]}};
    }
    ptx::sync_warp();
  }

  /* Writes the calling warp's rows, where they lie within the sequence and the output. */
  template <typename Element>
  IG_DEVICE void store(const ig_attention_output &output, const TileOrigin &place,
                       int first_column) const {
    const ig_tensor &tensor = output.tensor;
    const int rows = lesser<int>(place.rows.count - place.first_row, IG_WARP_ROWS);
    const int columns = lesser(static_cast<int>(tensor.shape[IG_AXIS_DIM]) - first_column, kWidth);
    if (rows <= 0 || columns <= 0) return;
    const int64_t start = row_offset(tensor, place.rows, place.head, place.first_row) +
                          first_column * tensor.strides[IG_AXIS_DIM];
    int done = 0;
    if (output.in_vectors != 0) {
      if constexpr (std::is_same_v<Element, float>) {
        done = store_vectors<float>(output, start, rows, columns);
      } else {
        done = tensor.dtype == IG_F32 ? store_vectors<float>(output, start, rows, columns)
                                      : store_vectors<Element>(output, start, rows, columns);
      }
    }
    IG_NO_UNROLL for (int column = done + lane_index(); column < columns; column += kWarpSize) {
      int64_t offset = start + column * tensor.strides[IG_AXIS_DIM];
      IG_NO_UNROLL for (int row = 0; row < rows; row++, offset += tensor.strides[IG_AXIS_ROW]) {
        const float value = rows_[first_own_row() + row][column] * output.scale;
        store_or_add(tensor, offset, value, output.accumulate != 0);
      }
    }
  }

  /* Adds all warps' rows to the first, ascending. The whole block calls it. */
  IG_DEVICE void fold_rows() {
    ptx::sync_block();
    const int column = ptx::thread_index();
    if (column < kWidth) {
      float sum = 0;
      for (const auto &row : rows_) sum += row[column];
      rows_[0][column] = sum;
    }
    ptx::sync_block();
  }

 private:
  static IG_DEVICE int first_own_row() {
    return static_cast<int>(fresh_warp_index()) * IG_WARP_ROWS;
  }

  /* Returns how many columns it stored. */
  template <typename Stored>
  IG_DEVICE int store_vectors(const ig_attention_output &output, int64_t start, int rows,
                              int columns) const {
    constexpr int kVector = kVectorBytes / sizeof(Stored);
    constexpr int kRowLanes = kWidth / kVector;
    const int lane = lane_index();
    const int column = lane % kRowLanes * kVector;
    const int end = column + kVector <= columns ? rows : 0;
    IG_NO_UNROLL for (int row = lane / kRowLanes; row < end; row += kWarpSize / kRowLanes) {
      const auto *quads =
          reinterpret_cast<const Vector<float, 4> *>(&rows_[first_own_row() + row][column]);
      float scaled[kVector];
      IG_UNROLL for (int first = 0; first < kVector; first += 4) {
        const Vector<float, 4> quad = quads[first / 4];
        IG_UNROLL for (int i = 0; i < 4; i++) scaled[first + i] = quad.at[i] * output.scale;
      }
      Vector<uint32_t, 4> words = {};
      IG_UNROLL for (int i = 0; i < 4; i++) {
        if constexpr (std::is_same_v<Stored, float>) {
          words.at[i] = ptx::float_bits(scaled[i]);
        } else {
          words.at[i] = ptx::pack<Stored>(scaled[2 * i], scaled[2 * i + 1]);
        }
      }
      *reinterpret_cast<Vector<uint32_t, 4> *>(static_cast<Stored *>(output.tensor.data) + start +
                                               row * output.tensor.strides[IG_AXIS_ROW] + column) =
          words;
    }
    return columns / kVector * kVector;
  }

  /* The padding puts four rows of a fragment in different banks. */
  alignas(kVectorBytes) float rows_[kWarps * IG_WARP_ROWS][kWidth + 8];
};

}  // namespace ig::portable
#endif
