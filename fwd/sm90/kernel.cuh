/* Attention forward, sm_90a.
 * Math:  S = logits of Q K^T; LSE = log sum_j exp(S_j); O = exp(S - LSE) V. See docs/semantics.md.
 * Tiles: a work item is kRows queries of one head. K and V pass in tiles of 128 keys.
 * Warps: one thread draws items and issues the loads. Each other warpgroup holds 64 queries. It
 *        starts Q K^T of one tile together with P V of the one before, even across items, and does
 *        the softmax while the next warpgroup has the tensor cores.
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
IG_DEVICE void run_sm90(const ig_sm90_forward_params &params) {
  using Memory = Shared<kDim, kRows>;
  using Registers = RegisterBudget<Memory::kGroups>;
  auto &shared = ptx::shared_memory<Memory>();
  if (ptx::thread_index() == 0) {
    ptx::map_prefetch(&params.q);
    ptx::map_prefetch(&params.k);
    ptx::map_prefetch(&params.v);
    if (params.outputs.o.dtype != IG_F32) ptx::map_prefetch(&params.o);
    shared.q_ring.init(Memory::kGroups * kWarpsInGroup);
    shared.k_ring.init(Memory::kGroups * kWarpsInGroup);
    shared.v_ring.init(Memory::kGroups * kWarpsInGroup);
    ptx::fence_barrier_init();
  }
  /* A warpgroup without rows multiplies what its Q stage holds. Another kernel's leftovers would
   * give it huge logits, whose slow path would hold up the other warpgroups. */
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
  if (warp < kWarpsInGroup) {
    ptx::shrink_registers<Registers::kProducer>();
    if (warp == 0 && ptx::elect_one()) Loader<kDim, kRows, kTier>(params, shared).run();
  } else {
    ptx::grow_registers<Registers::kConsumer>();
    Warpgroup<Element, kDim, kRows, kTier>(params, shared, warp - kWarpsInGroup).run();
  }
}

}  // namespace ig::forward

#define IG_DEFINE_KERNEL(pass, family, dtype, dim, tier, rows)                               \
  using Memory = ig::forward::Shared<dim, rows>;                                             \
  IG_KERNEL(IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows), ig_sm90_forward_params, \
            Memory::kThreads, 1, sizeof(Memory),                                             \
            ig::forward::run_sm90<IG_ELEMENT_##dtype, dim, rows, IG_TIER_##tier>)

#endif
