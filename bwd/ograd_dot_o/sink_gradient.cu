/* Finishes the sink's gradient from OGradDotO's parts. A block takes one head at a time.
 * Order: thread t adds parts t, t + 1024 and so on in f64; lanes fold by xor, and then warps. */
#include "bwd/ograd_dot_o/params.h"
#include "core/attention/row_blocks.cuh"

namespace ig {
namespace {

struct WarpSums {
  double of_warp[IG_ROW_KERNEL_THREADS / kWarpSize];
};

IG_DEVICE void sum_sink_gradient(const ig_sum_sink_params &params) {
  auto &shared = ptx::shared_memory<WarpSums>();
  const int thread = ptx::thread_index();
  follow_previous_kernel();
  for (int64_t head = ptx::block_index(); head < params.d_sink.shape[0];
       head += ptx::block_count()) {
    double sum = 0;
    for (int64_t part = thread; part < params.per_head; part += IG_ROW_KERNEL_THREADS) {
      if (!find_row_block<IG_WARP_ROWS>(params.geometry, IG_QUERIES, 1, part).used) continue;
      sum += params.parts[head * params.per_head + part];
    }
    sum = warp_sum(sum);
    if (thread % kWarpSize == 0) shared.of_warp[thread / kWarpSize] = sum;
    ptx::sync_block();
    sum = warp_sum(shared.of_warp[thread % kWarpSize]);
    float &output = static_cast<float *>(params.d_sink.data)[head * params.d_sink.strides[0]];
    if (thread == 0) output = static_cast<float>(params.accumulate != 0 ? output + sum : sum);
    ptx::sync_block();
  }
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_sum_sink_gradient, ig_sum_sink_params, IG_ROW_KERNEL_THREADS, 1, sizeof(ig::WarpSums),
          ig::sum_sink_gradient);
