/* How a warp goes through one row of keys, with all its heads. */
#ifndef IG_BWD_PAGES_ROWS_CUH
#define IG_BWD_PAGES_ROWS_CUH

#include "bwd/pages/params.h"
#include "core/attention/row_blocks.cuh"

namespace ig::pages {

using Bytes16 = Vector<uint32_t, 4>;

IG_DEVICE int element_bytes(const ig_tensor &tensor) {
  IG_HANDLES(IG_F32_F16_BF16);
  return tensor.dtype == IG_F32 ? 4 : 2;
}

IG_DEVICE int64_t row_start(const ig_tensor &tensor, int64_t batch, int64_t row) {
  return batch * tensor.strides[IG_AXIS_BATCH] + row * tensor.strides[IG_AXIS_ROW];
}

/* Some neighbouring columns of one head. */
struct Columns {
  int64_t head;
  int first;

  /* Where they start, in the row that starts at element `row`. */
  IG_DEVICE int64_t offset(const ig_tensor &tensor, int64_t row) const {
    return row + head * tensor.strides[IG_AXIS_HEAD] + first * tensor.strides[IG_AXIS_DIM];
  }

  template <typename Type>
  IG_DEVICE Type &as(const ig_tensor &tensor, int64_t row) const {
    return *reinterpret_cast<Type *>(static_cast<char *>(tensor.data) +
                                     offset(tensor, row) * element_bytes(tensor));
  }
};

/* Shares out a row among the lanes, `width` columns at a time. */
template <typename Visit>
IG_DEVICE void for_columns(const ig_tensor &tensor, int width, Visit visit) {
  const int runs = tiles_for(static_cast<int>(tensor.shape[IG_AXIS_DIM]), width);
  int64_t head = 0;
  IG_NO_UNROLL for (int run = lane_index();; run += kWarpSize) {
    head += run / runs;
    run %= runs;
    if (head >= tensor.shape[IG_AXIS_HEAD]) return;
    visit(Columns{head, run * width});
  }
}

/* Calls visit(columns, zero) for the widest type that one load or store can move. */
template <typename Visit>
IG_DEVICE void for_words(const ig_tensor &tensor, bool in_vectors, Visit visit) {
  const int bytes = element_bytes(tensor);
  for_columns(tensor, in_vectors ? 16 / bytes : 1, [&](Columns columns) {
    if (in_vectors) return visit(columns, Bytes16{});
    if (bytes == 4) return visit(columns, uint32_t{});
    visit(columns, uint16_t{});
  });
}

}  // namespace ig::pages
#endif
