/* Adds up the parts of a bias gradient.
 * Warps: some neighbouring lanes share an element, and take its parts in turn.
 * Order: a lane's parts ascend, in f32, and lanes fold by xor 1, 2, 4 and so on. */
#include "bwd/bias/bias_gradient.h"
#include "core/attention/row_blocks.cuh"
#include "core/device/element.cuh"

namespace ig {
namespace {

constexpr int kAtOnce = 8;

IG_DEVICE void sum_element(const ig_sum_bias_params &params, uint32_t element) {
  const ig_tensor &sums = params.parts.sums.tensor;
  const ig_tensor &d_bias = params.d_bias.tensor;
  const bool exists = element < params.elements;
  int64_t source = 0;
  int64_t target = 0;
  IG_UNROLL for (int axis = IG_AXIS_DIM; axis >= 0; axis--) {
    const auto extent = static_cast<uint32_t>(d_bias.shape[axis]);
    source += element % extent * sums.strides[axis];
    target += element % extent * d_bias.strides[axis];
    element /= extent;
  }
  const int lanes = 1 << params.lane_bits;
  const int own = lane_index() & (lanes - 1);
  const int64_t part_stride = params.parts.batch * sums.strides[IG_AXIS_BATCH];
  float sum = 0;
  IG_NO_UNROLL for (int first = own; first < params.parts.count; first += kAtOnce * lanes) {
    float terms[kAtOnce] = {};
    IG_UNROLL for (int i = 0; i < kAtOnce; i++) {
      const int part = first + i * lanes;
      if (part < params.parts.count) {
        terms[i] = static_cast<const float *>(sums.data)[source + part * part_stride];
      }
    }
    IG_UNROLL for (const float term : terms) sum += term;
  }
  IG_NO_UNROLL for (int apart = 1; apart < lanes; apart *= 2) sum += ptx::shuffle_xor(sum, apart);
  if (exists && own == 0) store_or_add(d_bias, target, sum, params.d_bias.accumulate != 0);
}

IG_DEVICE void sum_bias_parts(const ig_sum_bias_params &params) {
  follow_previous_kernel();
  const int each = kWarpSize >> params.lane_bits;
  for_warp_units(tiles_for(static_cast<int>(params.elements), each), [&](int64_t unit) {
    sum_element(params, static_cast<uint32_t>(unit) * each + (lane_index() >> params.lane_bits));
  });
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_sum_bias_parts, ig_sum_bias_params, IG_ROW_KERNEL_THREADS, 1, 0, ig::sum_bias_parts);
