/* Stores a warp's fragment of O or dQ, whose rows are heads of one query. */
#ifndef IG_CORE_TOPK_STORE_CUH
#define IG_CORE_TOPK_STORE_CUH

#include "core/attention/fragment.cuh"
#include "core/device/element.cuh"
#include "core/topk/query.cuh"

namespace ig::topk {

/* The output's `in_vectors` means that it also has 16-bit elements, and rows of whole vectors. Its
 * scale has been applied. The values are lost. */
template <typename Element, int kCount>
IG_DEVICE void store_heads(const ig_attention_output &output, const Query &query, int group,
                           int first_member, int first_column, float (&values)[kCount]) {
  const ig_tensor &tensor = output.tensor;
  const int lane = lane_index();
  const int64_t step = tensor.strides[IG_AXIS_DIM];
  int64_t starts[2];
  int columns[2];
  IG_UNROLL for (int half = 0; half < 2; half++) {
    const int member = first_member + row_in_warp(lane, half);
    const bool exists = member < group;
    starts[half] = exists ? query.offset_in(tensor, group, member) + first_column * step : 0;
    columns[half] = exists ? static_cast<int>(tensor.shape[IG_AXIS_DIM]) - first_column : 0;
  }
  if constexpr (!std::is_same_v<Element, float>) {
    if (output.in_vectors != 0) {
      store_rounded_rows(static_cast<Element *>(tensor.data), starts, columns, 2 * kCount, values);
      return;
    }
  }
  /* The values rotate through a loop, which keeps this rare path's code short. */
  IG_NO_UNROLL for (int first = lane % 4 * 2; first < 2 * kCount; first += 8) {
    IG_UNROLL for (int i = 0; i < 4; i++) {
      const int column = first + i % 2;
      if (column >= columns[half_of(i)]) continue;
      store_or_add(tensor, starts[half_of(i)] + column * step, values[i], output.accumulate != 0);
    }
    IG_UNROLL for (int i = 0; i + 4 < kCount; i++) values[i] = values[i + 4];
  }
  ptx::sync_warp();
}

}  // namespace ig::topk
#endif
