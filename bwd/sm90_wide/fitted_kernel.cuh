/* DqDkDv, the backward's main stage, fitted to one pair of dims, sm_90a. It has the items of
 * bwd/sm90_wide/kernel.cuh, all tall, and only the plain tier without a tile table. Knowing its
 * shapes and its steps, a consumer has few instructions beside the arithmetic.
 * Order: above dim 128, that of the wide family within a stretch, and stretches ascend. Up to dim
 *        128, that of the sm90 family without a mask. */
#ifndef IG_BWD_SM90_WIDE_FITTED_KERNEL_CUH
#define IG_BWD_SM90_WIDE_FITTED_KERNEL_CUH

#include "bwd/sm90_wide/fitted_consumer.cuh"
#include "bwd/sm90_wide/fitted_producer.cuh"
#include "core/plan/variants.h"

namespace ig::wide::fitted {

template <typename Element, typename Memory>
IG_DEVICE void run_consumer(const ig_wide_backward_params &params, Memory &shared, int consumer) {
  ConsumerState<Memory> state = {{consumer}, backward::has_large_rows(params.stats)};
  if (consumer == kConsumers - 1) state.ping_pong.pass();
  IG_NO_UNROLL for (PipelineState<kItems> place;; place.advance()) {
    shared.item_pipeline.wait_full(place);
    const Item &item = shared.items[place.stage];
    const int job = ptx::uniform(item.job);
    if (job == kNoJob) break;
    if (job == kDk) ItemConsumer<Element, Memory, kDk>(params, shared, item, state).run();
    if constexpr (!Memory::kIsNarrow) {
      if (job == kDv) ItemConsumer<Element, Memory, kDv>(params, shared, item, state).run();
    }
    if (job == kDq) ItemConsumer<Element, Memory, kDq>(params, shared, item, state).run();
    ptx::sync_warp();
    shared.item_pipeline.release(place.stage);
  }
  if (consumer == 0) state.ping_pong.wait();
}

template <typename Element, typename Memory>
IG_DEVICE void run_block(const ig_wide_backward_params &params) {
  using Registers = RegisterBudget<kConsumers, true>;
  auto &shared = ptx::shared_memory<Memory>();
  if (ptx::thread_index() == 0) shared.init();
  if (ptx::thread_index() == kWarpSize) {
    for (const auto &side : params.wide.maps) {
      for (const ig_tile_map &map : side) ptx::map_prefetch(&map);
    }
  }
  ptx::sync_block();
  follow_previous_kernel();
  const int warp = warp_index();
  if (warp >= kWarpgroupWarps) {
    ptx::grow_registers<Registers::kConsumer>();
    return run_consumer<Element>(params, shared, warp / kWarpgroupWarps - 1);
  }
  ptx::shrink_registers<Registers::kProducer>();
  if (!ptx::elect_one()) return;
  if (warp == 0) {
    Producer<Memory>(params, shared).run();
  } else if (warp == 1) {
    RunLoader<Memory> loader(1);
    follow_items(shared, [&](const Item &item) { loader.load(params, shared, item); });
  } else {
    load_own_rows(params.wide, shared, warp - 2);
  }
}

}  // namespace ig::wide::fitted

#define IG_DEFINE_FITTED_KERNEL(pass, family, dtype, variant_dim, dim, dim_v, tier) \
  using Memory = ig::wide::fitted::Shared<dim, dim_v>;                              \
  IG_KERNEL(IG_FITTED_KERNEL(pass, family, dtype, variant_dim, dim, dim_v, tier),   \
            ig_wide_backward_params, ig::wide::kThreads, 1, sizeof(Memory),         \
            ig::wide::fitted::run_block<IG_ELEMENT_##dtype, Memory>)

#endif
