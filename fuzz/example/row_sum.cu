/* A block takes a row at a time. Order: thread t adds columns t, t + 128 and so on; a warp folds
 * its lanes by xor; the warps' sums are added in ascending order. */
#include "core/device/ptx.cuh"
#include "fuzz/example/row_sum.h"

namespace {

namespace ptx = ig::ptx;

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * ig::kWarpSize;

struct Shared {
  float of_warp[kWarps];
};

IG_DEVICE void sum_rows(const row_sum_params &params) {
  auto &shared = ptx::shared_memory<Shared>();
  const ig_tensor &x = params.x;
  const int thread = ptx::thread_index();
  for (int64_t row = ptx::block_index(); row < x.shape[0]; row += ptx::block_count()) {
    float sum = 0;
    for (int64_t column = thread; column < x.shape[1]; column += kThreads) {
      sum += static_cast<const float *>(x.data)[row * x.strides[0] + column * x.strides[1]];
    }
    for (int mask = 1; mask < ig::kWarpSize; mask *= 2) sum += ptx::shuffle_xor(sum, mask);
    if (thread % ig::kWarpSize == 0) shared.of_warp[thread / ig::kWarpSize] = sum;
    ptx::sync_block(); /* every warp has written */
    if (thread == 0) {
      for (int warp = 1; warp < kWarps; warp++) sum += shared.of_warp[warp];
      static_cast<float *>(params.sums.data)[row * params.sums.strides[0]] = sum;
    }
    ptx::sync_block(); /* thread 0 has read */
  }
}

}  // namespace

IG_KERNEL(row_sum_kernel, row_sum_params, kThreads, 1, sizeof(Shared), sum_rows);
