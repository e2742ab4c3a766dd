/* Merges two attention results over different keys.
 * Math:  LSE = log(exp(LSE_a) + exp(LSE_b)); O = exp(LSE_a - LSE) O_a + exp(LSE_b - LSE) O_b.
 * Warps: a warp takes one query of one head. It reads before it writes, so it may work in place. */
#include "core/attention/lse.cuh"
#include "core/attention/row_blocks.cuh"
#include "core/base/problem.h"
#include "core/device/element.cuh"

namespace ig {
namespace {

constexpr int kLoadsAtOnce = 4;

IG_DEVICE void merge_row(const ig_merge_problem &problem, int64_t batch, int64_t row,
                         int64_t head) {
  const ig_merge &args = problem.args;
  const auto statistic = [&](const ig_tensor &lse) {
    return static_cast<float *>(lse.data) + batch * lse.strides[0] + head * lse.strides[1] +
           row * lse.strides[2];
  };
  const auto offset = [&](const ig_tensor &o, int column) {
    return batch * o.strides[IG_AXIS_BATCH] + row * o.strides[IG_AXIS_ROW] +
           head * o.strides[IG_AXIS_HEAD] + column * o.strides[IG_AXIS_DIM];
  };
  const bool has_lows = args.lse_low.ndim != 0;
  const auto load = [&](const ig_tensor &lse, const ig_tensor &lse_low) {
    const float high = *statistic(lse);
    return Lse{high, has_lows && high != -kInfinity ? *statistic(lse_low) : 0};
  };
  const Lse lse_a = load(args.lse_a, args.lse_low_a);
  const Lse lse_b = load(args.lse_b, args.lse_low_b);
  const Joined all = Joined::of(lse_a, lse_b);
  const auto dim = static_cast<int>(args.o.shape[IG_AXIS_DIM]);
  IG_NO_UNROLL for (int first = lane_index(); first < dim; first += kLoadsAtOnce * kWarpSize) {
    float a[kLoadsAtOnce] = {};
    float b[kLoadsAtOnce] = {};
    IG_UNROLL for (int i = 0, at = first; i < kLoadsAtOnce; i++, at += kWarpSize) {
      if (at < dim && lse_a.high != -kInfinity) a[i] = load_element(args.o_a, offset(args.o_a, at));
      if (at < dim && lse_b.high != -kInfinity) b[i] = load_element(args.o_b, offset(args.o_b, at));
    }
    IG_UNROLL for (int i = 0, at = first; i < kLoadsAtOnce; i++, at += kWarpSize) {
      /* No fma, so that a and b may change places. */
      const float merged = all.share[0] * a[i] + all.share[1] * b[i];
      if (at < dim) store_element(args.o, offset(args.o, at), merged);
    }
  }
  ptx::sync_warp();
  if (lane_index() != 0) return;
  *statistic(args.lse) = all.lse.high;
  if (has_lows) {
    *statistic(args.lse_low) = all.lse.low;
  } else if (problem.faults != nullptr && all.lse.blurs(ptx::min(lse_a.high, lse_b.high))) {
    ptx::atomic_or(problem.faults, IG_FAULT_LARGE_LSE);
  }
}

IG_DEVICE void merge_pair(const ig_merge_problem &problem) {
  const int64_t *shape = problem.args.o.shape;
  for_warp_units(problem.rows, [&](int64_t unit) {
    const int64_t token = unit / shape[IG_AXIS_HEAD];
    merge_row(problem, token / shape[IG_AXIS_ROW], token % shape[IG_AXIS_ROW],
              unit % shape[IG_AXIS_HEAD]);
  });
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_merge_pair, ig_merge_problem, IG_ROW_KERNEL_THREADS, 1, 0, ig::merge_pair);
