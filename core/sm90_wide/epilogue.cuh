/* Stores a warp's accumulator straight from its registers, in any layout. */
#ifndef IG_CORE_SM90_WIDE_EPILOGUE_CUH
#define IG_CORE_SM90_WIDE_EPILOGUE_CUH

#include "core/device/element.cuh"
#include "core/sm90_wide/products.cuh"

namespace ig::wide {

IG_DEVICE auto values_of(Accumulator &accumulator) -> float (&)[2 * IG_SLAB] {
  return reinterpret_cast<float(&)[2 * IG_SLAB]>(accumulator);
}

/* A lane's two rows of an output. */
template <int kCount = IG_WIDE_RUN *IG_SLAB / 2>
class Epilogue {
  using Values = float[kCount];

 public:
  IG_DEVICE Epilogue(const ig_attention_output &output, const Rows &rows, const HeadRow (&own)[2])
      : output_(output) {
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const bool exists = own[half].row < rows.count;
      columns_[half] = exists ? static_cast<int>(output.tensor.shape[IG_AXIS_DIM]) : 0;
      starts_[half] = exists ? row_offset(output.tensor, rows, own[half].head, own[half].row) : 0;
    }
  }

  /* Stores the accumulator times the output's scale. */
  template <typename Element>
  IG_DEVICE void store(const Values &accumulator, int first_column) const {
    store<Element>(accumulator, first_column,
                   [&](int /*half*/, float value) { return value * output_.scale; });
  }

  /* Stores scaled(half, value) for each value. */
  template <typename Element, typename Scaled>
  IG_DEVICE void store(const Values &accumulator, int first_column, Scaled scaled) const {
    const ig_tensor &tensor = output_.tensor;
    const bool in_vectors = output_.in_vectors != 0 && tensor.shape[IG_AXIS_DIM] % 8 == 0;
    Values values;
    IG_UNROLL for (int i = 0; i < kCount; i++) { values[i] = scaled(half_of(i), accumulator[i]); }
    if (!in_vectors) {
      store_elements(values, first_column);
    } else if (tensor.dtype == IG_F32) {
      store_f32(values, first_column);
    } else {
      store_rounded<Element>(values, first_column);
    }
  }

 private:
  IG_DEVICE int dim() const { return static_cast<int>(output_.tensor.shape[IG_AXIS_DIM]); }

  template <typename Element>
  IG_DEVICE void store_rounded(const Values &values, int first_column) const {
    Element *data = static_cast<Element *>(output_.tensor.data) + first_column;
    store_rounded_rows<Element>(data, starts_,
                                {columns_[0] - first_column, columns_[1] - first_column},
                                dim() - first_column, values);
  }

  IG_DEVICE void store_f32(const Values &values, int first_column) const {
    const int column = first_column + lane_index() % 4 * 2;
    float *data = static_cast<float *>(output_.tensor.data) + column;
    IG_UNROLL for (int half = 0; half < 2; half++) {
      store_f32_row(data + starts_[half], columns_[half] - column, half, values);
    }
  }

  /* The values move down after each 16 columns, so that the stores are compiled once. */
  IG_DEVICE void store_elements(Values &values, int first_column) const {
    const ig_tensor &tensor = output_.tensor;
    const int end = lesser(first_column + 2 * kCount, dim());
    IG_NO_UNROLL for (int first = first_column; first < end; first += 16) {
      IG_UNROLL for (int i = 0; i < 8; i++) {
        const int column = first + lane_index() % 4 * 2 + i / 4 * 8 + i % 2;
        if (column >= columns_[half_of(i)]) continue;
        const int64_t offset = starts_[half_of(i)] + column * tensor.strides[IG_AXIS_DIM];
        store_or_add(tensor, offset, values[i], output_.accumulate != 0);
      }
      IG_UNROLL for (int i = 8; i < kCount; i++) values[i - 8] = values[i];
    }
  }

  const ig_attention_output &output_;
  int64_t starts_[2];
  int columns_[2]; /* 0 in a row that does not exist */
};

}  // namespace ig::wide
#endif
