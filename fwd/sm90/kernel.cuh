/* Attention forward, sm_90a.
 * Math:  S = logits of Q K^T; LSE = log sum_j exp(S_j); O = exp(S - LSE) V. See docs/semantics.md.
 * Tiles: a work item is kRows queries of one head. K and V pass in tiles of 128 keys.
 * Warps: one producer thread draws items and issues the loads. Two or three consumer warpgroups
 *        hold 64 queries each. A consumer starts Q K^T of one tile together with P V of the one
 *        before, even across items. They play ping-pong: one does its online softmax while the next
 *        has the tensor cores.
 * Order: key tiles descend, summed in f32. A tile that is hidden from a row changes none of its
 *        bits, so they do not depend on kRows or on the rows beside it. */
#ifndef IG_FWD_SM90_KERNEL_CUH
#define IG_FWD_SM90_KERNEL_CUH

#include "core/plan/variants.h"
#include "core/sm90/registers.cuh"
#include "fwd/sm90/consumer.cuh"
#include "fwd/sm90/producer.cuh"

namespace ig::forward {

template <typename Element, int kDim, int kRows, ig_tier kTier>
IG_DEVICE void run_block(const ig_sm90_forward_params &params) {
  using Memory = Shared<kDim, kRows>;
  using Registers = RegisterBudget<Memory::kConsumers>;
  auto &shared = ptx::shared_memory<Memory>();
  if (ptx::thread_index() == 0) {
    ptx::map_prefetch(&params.q);
    ptx::map_prefetch(&params.k);
    ptx::map_prefetch(&params.v);
    if (params.outputs.o.dtype != IG_F32) ptx::map_prefetch(&params.o);
    shared.q_pipeline.init(Memory::kConsumers * kWarpgroupWarps);
    shared.k_pipeline.init(Memory::kConsumers * kWarpgroupWarps);
    shared.v_pipeline.init(Memory::kConsumers * kWarpgroupWarps);
    ptx::fence_barrier_init();
  }
  /* A consumer without rows multiplies whatever its Q stage holds. Another kernel's leftovers could
   * give it huge logits, whose slow path would hold up the other consumers. */
  for (auto &stage : shared.q) {
    for (auto &tile : stage) tile.clear_from(0, Memory::kThreads);
  }
  if (params.slabs + params.value_slabs < 2 * kDim / IG_SLAB) {
    for (auto &tile : shared.k) tile.clear_from(params.slabs, Memory::kThreads);
    for (auto &tile : shared.v) tile.clear_from(params.value_slabs, Memory::kThreads);
  }
  ptx::fence_async_shared();
  ptx::sync_block();
  const int warp = warp_index();
  if (warp < kWarpgroupWarps) {
    ptx::shrink_registers<Registers::kProducer>();
    if (warp == 0 && ptx::elect_one()) Producer<kDim, kRows, kTier>(params, shared).run();
  } else {
    ptx::grow_registers<Registers::kConsumer>();
    Consumer<Element, kDim, kRows, kTier>(params, shared, warp - kWarpgroupWarps).run();
  }
}

}  // namespace ig::forward

#define IG_DEFINE_KERNEL(pass, family, dtype, dim, tier, rows)                               \
  using Memory = ig::forward::Shared<dim, rows>;                                             \
  IG_KERNEL(IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows), ig_sm90_forward_params, \
            Memory::kThreads, 1, sizeof(Memory),                                             \
            ig::forward::run_block<IG_ELEMENT_##dtype, dim, rows, IG_TIER_##tier>)

#endif
