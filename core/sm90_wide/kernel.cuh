/* The frame of the wide kernels, sm_90a. See docs/internals/kernels.md.
 * Tiles: an item owns 128 or 64 rows of one side and up to 256 output columns for each consumer.
 *        The other side passes 64 rows at a step, through a pipeline of runs of 64 x 64 slabs.
 * Warps: one producer thread draws items and loads what passes, and three more warps bring the
 *        owned rows. Two consumer warpgroups compute, mostly in ping-pong. */
#ifndef IG_CORE_SM90_WIDE_KERNEL_CUH
#define IG_CORE_SM90_WIDE_KERNEL_CUH

#include "core/sm90/registers.cuh"
#include "core/sm90_wide/consumer.cuh"
#include "core/sm90_wide/own_rows.cuh"
#include "core/sm90_wide/producer.cuh"

namespace ig::wide {

/* A Job gives an item's shape, and its Work the arithmetic and the epilogue. This runs the items of
 * each pair in order. Params has the ig_wide_params as `wide`. */
template <typename Memory, ig_tier kTier, typename... Works, typename Params, typename EndStep>
IG_DEVICE void run_jobs(const Params &params, EndStep end_step) {
  using Registers = RegisterBudget<kConsumers>;
  auto &shared = ptx::shared_memory<Memory>();
  if (ptx::thread_index() == 0) shared.init();
  ptx::sync_block();
  follow_previous_kernel();
  const int warp = warp_index();
  if (warp >= kWarpgroupWarps) {
    ptx::grow_registers<Registers::kConsumer>();
    Consumer<Memory, (Works::Job::kIsForward && ...)> consumer(params.wide, shared,
                                                               warp / kWarpgroupWarps - 1);
    (consumer.template run<typename Works::Job, Works>(params), ...);
    consumer.finish();
    return;
  }
  ptx::shrink_registers<Registers::kProducer>();
  if (warp > 0) {
    OwnRowsProducer<Memory> own_rows(params.wide, shared, ptx::thread_index() - kWarpSize);
    (own_rows.template run<typename Works::Job>(), ...);
  } else if (ptx::elect_one()) {
    Producer<Memory, kTier> producer(params.wide, shared);
    (producer.template run<typename Works::Job>(end_step), ...);
  }
}

}  // namespace ig::wide
#endif
