/* Merges two attention results over different keys.
 * Math:  LSE = log(exp(LSE_a) + exp(LSE_b)); O = exp(LSE_a - LSE) O_a + exp(LSE_b - LSE) O_b.
 * Warps: a warp takes one query of one head. It reads before it writes, so it may work in place. */
#include <cfloat>

#include "core/element.cuh"
#include "core/problem.h"
#include "fwd/softmax.cuh"

namespace ig {
namespace {

constexpr int kLoadsAtOnce = 4;

IG_DEVICE void merge_row(const ig_merge &args, int64_t batch, int64_t row, int64_t head) {
  const auto statistic = [&](const ig_tensor &lse) {
    return static_cast<float *>(lse.data) + batch * lse.strides[0] + head * lse.strides[1] +
           row * lse.strides[2];
  };
  const auto offset = [&](const ig_tensor &o, int column) {
    return batch * o.strides[IG_AXIS_BATCH] + row * o.strides[IG_AXIS_ROW] +
           head * o.strides[IG_AXIS_HEAD] + column * o.strides[IG_AXIS_DIM];
  };
  const float lse_a = *statistic(args.lse_a);
  const float lse_b = *statistic(args.lse_b);
  const float top = ptx::max(ptx::max(lse_a, lse_b), -FLT_MAX);
  const float weight_a = ptx::exp2((lse_a - top) * kLog2E);
  const float weight_b = ptx::exp2((lse_b - top) * kLog2E);
  const float total = weight_a + weight_b;
  const float inverse = total == 0 ? 0 : ptx::reciprocal(total);
  const auto dim = static_cast<int>(args.o.shape[IG_AXIS_DIM]);
  IG_NO_UNROLL for (int first = lane_index(); first < dim; first += kLoadsAtOnce * kWarpSize) {
    float a[kLoadsAtOnce] = {};
    float b[kLoadsAtOnce] = {};
    IG_UNROLL for (int i = 0, at = first; i < kLoadsAtOnce; i++, at += kWarpSize) {
      if (at < dim && lse_a != -kInfinity) a[i] = load_element(args.o_a, offset(args.o_a, at));
      if (at < dim && lse_b != -kInfinity) b[i] = load_element(args.o_b, offset(args.o_b, at));
    }
    IG_UNROLL for (int i = 0, at = first; i < kLoadsAtOnce; i++, at += kWarpSize) {
      /* No fma, so that a and b may change places. */
      const float merged = weight_a * inverse * a[i] + weight_b * inverse * b[i];
      if (at < dim) store_element(args.o, offset(args.o, at), merged);
    }
  }
  ptx::sync_warp();
  if (lane_index() == 0) *statistic(args.lse) = ptx::fma(ptx::log2(total), kLn2, top);
}

IG_DEVICE void merge_pair(const ig_merge_problem &problem) {
  const int64_t *shape = problem.args.o.shape;
  for_warp_units(problem.rows, [&](int64_t unit) {
    const int64_t token = unit / shape[IG_AXIS_HEAD];
    merge_row(problem.args, token / shape[IG_AXIS_ROW], token % shape[IG_AXIS_ROW],
              unit % shape[IG_AXIS_HEAD]);
  });
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_merge_pair, ig_merge_problem, IG_ROW_KERNEL_THREADS, 1, 0, ig::merge_pair);
