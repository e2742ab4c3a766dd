/* Finishes the sink's gradient from OGradDotO's parts. A block takes one head at a time.
 * Order: teams of threads take the sequences in turn, and a team's threads a sequence's parts, in
 *        f64; lanes fold by xor, and then warps. So padding and packing change no bit. */
#include "bwd/ograd_dot_o/params.h"
#include "core/attention/row_blocks.cuh"

namespace ig {
namespace {

struct WarpSums {
  double of_warp[IG_ROW_KERNEL_THREADS / kWarpSize];
};

/* This thread's share of a head's parts. */
IG_DEVICE double add_parts(const ig_geometry &geometry, const float *parts) {
  int teams = 1;
  while (teams < lesser<int>(geometry.sequences, IG_ROW_KERNEL_THREADS)) teams *= 2;
  const int team_size = IG_ROW_KERNEL_THREADS / teams;
  double sum = 0;
  for (int64_t index = ptx::thread_index() / team_size; index < geometry.sequences;
       index += teams) {
    const Sequence sequence = Sequence::find(geometry, static_cast<int>(index));
    const float *own =
        parts + first_row_block(geometry, IG_QUERIES, sequence.index, sequence.q.start);
    const int count = tiles_for(sequence.q.count, IG_WARP_ROWS);
    for (int part = ptx::thread_index() % team_size; part < count; part += team_size) {
      sum += own[part];
    }
  }
  return sum;
}

IG_DEVICE void sum_sink_gradient(const ig_sum_sink_params &params) {
  auto &shared = ptx::shared_memory<WarpSums>();
  const int thread = ptx::thread_index();
  follow_previous_kernel();
  for (int64_t head = ptx::block_index(); head < params.d_sink.shape[0];
       head += ptx::block_count()) {
    double sum = warp_sum(add_parts(params.geometry, params.parts + head * params.per_head));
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
