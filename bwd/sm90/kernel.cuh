/* DqDkDv, the backward's main stage, sm_90a.
 * Math:  P = exp(S - LSE); dS = P (dO V^T - D); dV = P^T dO; dK = scale dS^T Q; dQ = scale dS K.
 * Tiles: a work item keeps 128 keys and their dK and dV, while tiles of kRows queries pass.
 * Warps: one producer thread draws items and loads, and three writer threads send gradients out.
 *        Two consumer warpgroups hold 64 keys each and work on transposed scores, so P and dS are
 *        register operands for dV and dK. They play ping-pong: one starts its products while the
 *        other does its arithmetic. dQ needs the dS of both, so the first consumer computes its
 *        half of dQ a step late.
 * Order: see bwd/sm90/work.cuh. P and dS are rounded to the element type; all sums are f32. */
#ifndef IG_BWD_SM90_KERNEL_CUH
#define IG_BWD_SM90_KERNEL_CUH

#include <cstddef>

#include "bwd/sm90/consumer.cuh"
#include "bwd/sm90/producer.cuh"
#include "bwd/sm90/writer.cuh"
#include "core/plan/variants.h"
#include "core/sm90/registers.cuh"

namespace ig::backward {

template <typename Element, int kDim, int kRows, ig_tier kTier>
IG_DEVICE void run_block(const ig_sm90_backward_params &params) {
  using Registers = RegisterBudget<kConsumers>;
  constexpr int kColumns = kInSlabs<kDim>;
  auto &shared = ptx::shared_memory<Shared<kColumns, kRows>>();
  if (ptx::thread_index() == 0) {
    ptx::map_prefetch(&params.q);
    ptx::map_prefetch(&params.k);
    ptx::map_prefetch(&params.v);
    ptx::map_prefetch(&params.d_o);
    shared.init();
  }
  if (kTier != IG_TIER_sparse && params.deferred.blocks > 0) {
    constexpr int kSlabs = kColumns / IG_SLAB;
    constexpr int kWarps = kThreads / kWarpSize;
    using Memory = Shared<kColumns, kRows>;
    static_assert(kWarps * sizeof(typename StatsWriter<Element, kSlabs>::Memory) <=
                  offsetof(Memory, stats));
    write_deferred_stats<Element, kSlabs, kWarps>(params.deferred, params.geometry, params.stats,
                                                  shared.arrival);
  }
  const int slabs = params.accumulators[IG_DK].slabs;
  const int value_slabs = params.accumulators[IG_DV].slabs;
  if (slabs + value_slabs < 2 * kColumns / IG_SLAB) {
    shared.k.clear_from(slabs, kThreads);
    shared.v.clear_from(value_slabs, kThreads);
    for (auto &tile : shared.q) tile.clear_from(slabs, kThreads);
    for (auto &tile : shared.d_o) tile.clear_from(value_slabs, kThreads);
    ptx::fence_async_shared();
  }
  ptx::sync_block();
  const int warp = warp_index();
  if (warp < kWarpgroupWarps) {
    ptx::shrink_registers<Registers::kProducer>();
    if (!ptx::elect_one()) return;
    if (warp == 0) {
      Producer<kColumns, kRows, kTier>(params, shared).run();
    } else {
      run_writer<kTier, kDim>(params, shared, warp - 1);
    }
  } else {
    ptx::grow_registers<Registers::kConsumer>();
    Consumer<Element, kDim, kRows, kTier>(params, shared, warp - kWarpgroupWarps).run();
  }
}

}  // namespace ig::backward

#define IG_DEFINE_BACKWARD(name, dtype, variant_dim, dim, tier, rows)                 \
  using Memory = ig::backward::Shared<variant_dim, rows>;                             \
  IG_KERNEL(name, ig_sm90_backward_params, ig::backward::kThreads, 1, sizeof(Memory), \
            ig::backward::run_block<IG_ELEMENT_##dtype, dim, rows, IG_TIER_##tier>)

#define IG_DEFINE_KERNEL(pass, family, dtype, dim, tier, rows)                                 \
  IG_DEFINE_BACKWARD(IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows), dtype, dim, dim, \
                     tier, rows)

#define IG_DEFINE_FITTED_KERNEL(pass, family, dtype, variant_dim, dim, dim_v, tier)               \
  IG_DEFINE_BACKWARD(IG_FITTED_KERNEL(pass, family, dtype, variant_dim, dim, dim_v, tier), dtype, \
                     variant_dim, dim, tier, 64)

#endif
