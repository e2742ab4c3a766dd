/* Stores a warp's sums straight from its registers, in any layout. */
#ifndef IG_CORE_WIDE_STORE_CUH
#define IG_CORE_WIDE_STORE_CUH

#include "core/element.cuh"
#include "core/wide/products.cuh"

namespace ig::wide {

/* A lane's two rows of an output. */
class RowStore {
 public:
  IG_DEVICE RowStore(const ig_portable_output &output, const Rows &rows, const HeadRow (&own)[2])
      : output_(output) {
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const bool exists = own[half].row < rows.count;
      columns_[half] = exists ? static_cast<int>(output.tensor.shape[IG_AXIS_DIM]) : 0;
      starts_[half] = exists ? row_offset(output.tensor, rows, own[half].head, own[half].row) : 0;
    }
  }

  /* The sums move down by a slab each time, so that the stores are compiled once. */
  template <typename Element>
  IG_DEVICE void store(Sums &sums, Span slabs) const {
    const ig_tensor &tensor = output_.tensor;
    const bool in_vectors = output_.in_vectors != 0 && tensor.shape[IG_AXIS_DIM] % 8 == 0;
    IG_NO_UNROLL for (int slab = slabs.begin; slab < slabs.end; slab++) {
      IG_UNROLL for (float &value : sums[0]) value *= output_.scale;
      if (!in_vectors) {
        store_elements(sums[0], slab * IG_SLAB);
      } else if (tensor.dtype == IG_F32) {
        store_pairs(sums[0], slab * IG_SLAB);
      } else {
        store_rounded<Element>(sums[0], slab * IG_SLAB);
      }
      IG_UNROLL for (int next = 1; next < IG_WIDE_SUM_SLABS; next++) {
        IG_UNROLL for (int i = 0; i < IG_SLAB / 2; i++) sums[next - 1][i] = sums[next][i];
      }
    }
  }

 private:
  /* Word j of the row's lane l changes places with word l of lane j. */
  static IG_DEVICE void transpose(uint32_t (&words)[4], int lane) {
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

  template <typename Element>
  IG_DEVICE void store_rounded(const Fragment &values, int first_column) const {
    const int lane = lane_index();
    IG_UNROLL for (int vector = 0; vector < 4; vector++) {
      const int first = vector / 2 * 16 + vector % 2 * 2;
      Vector<uint32_t, 4> words = {};
      IG_UNROLL for (int j = 0; j < 4; j++) {
        words.at[j] = ptx::pack<Element>(values[first + 4 * j], values[first + 4 * j + 1]);
      }
      transpose(words.at, lane);
      const int column = first_column + first / 4 * 8 + lane % 4 * 8;
      if (column >= columns_[half_of(first)]) continue;
      *reinterpret_cast<Vector<uint32_t, 4> *>(static_cast<Element *>(output_.tensor.data) +
                                               starts_[half_of(first)] + column) = words;
    }
  }

  IG_DEVICE void store_pairs(const Fragment &values, int first_column) const {
    const int own_column = first_column + lane_index() % 4 * 2;
    IG_UNROLL for (int i = 0; i < IG_SLAB / 2; i += 2) {
      const int column = own_column + i / 4 * 8;
      if (column >= columns_[half_of(i)]) continue;
      *reinterpret_cast<Vector<float, 2> *>(static_cast<float *>(output_.tensor.data) +
                                            starts_[half_of(i)] +
                                            column) = {{values[i], values[i + 1]}};
    }
  }

  /* It leaves `values` undefined. */
  IG_DEVICE void store_elements(Fragment &values, int first_column) const {
    const ig_tensor &tensor = output_.tensor;
    IG_NO_UNROLL for (int first = first_column + lane_index() % 4 * 2;
                      first < first_column + IG_SLAB; first += 8) {
      IG_UNROLL for (int i = 0; i < 4; i++) {
        const int column = first + i % 2;
        if (column >= columns_[half_of(i)]) continue;
        const int64_t offset = starts_[half_of(i)] + column * tensor.strides[IG_AXIS_DIM];
        if (output_.accumulate == 0) {
          store_element(tensor, offset, values[i]);
        } else if (values[i] != 0) {
          store_element(tensor, offset, values[i] + load_element(tensor, offset));
        }
      }
      IG_UNROLL for (int i = 4; i < IG_SLAB / 2; i++) values[i - 4] = values[i];
    }
  }

  const ig_portable_output &output_;
  int64_t starts_[2];
  int columns_[2]; /* 0 in a row that does not exist */
};

}  // namespace ig::wide
#endif
