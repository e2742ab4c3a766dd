/* Writes the dropout mask. A warp takes one query of one head. */
#include "core/attention/dropout.cuh"
#include "core/attention/row_blocks.cuh"
#include "fwd/dropout_mask/dropout_mask.h"

namespace ig {

static IG_DEVICE void write_dropout_mask(const ig_dropout_mask_params &params) {
  const ig_score_terms &terms = params.terms;
  const int64_t *shape = params.keep.shape;
  const int64_t *strides = params.keep.strides;
  for_warp_units(shape[0] * shape[1] * shape[2], [&](int64_t unit) {
    const auto sequence = static_cast<int>(unit / shape[2] / shape[1]);
    const auto head = static_cast<int>(unit / shape[2] % shape[1]);
    const auto query = static_cast<int>(unit % shape[2]);
    const ig_dropout_stream stream = dropout_stream(terms, sequence, head);
    const int64_t row = sequence * strides[0] + head * strides[1] + query * strides[2];
    for (int key = lane_index(); key < shape[3]; key += kWarpSize) {
      static_cast<uint8_t *>(params.keep.data)[row + key * strides[3]] =
          static_cast<uint8_t>(ig_dropout_keeps(stream, terms.dropout.threshold,
                                                terms.q_start + query, terms.k_start + key));
    }
  });
}

}  // namespace ig

IG_KERNEL(ig_dropout_mask, ig_dropout_mask_params, IG_ROW_KERNEL_THREADS, 1, 0,
          ig::write_dropout_mask);
