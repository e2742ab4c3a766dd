/* Attention forward, sm_90a.
 * Math:  S = logits of Q K^T; LSE = log sum_j exp(S_j); O = exp(S - LSE) V. See docs/semantics.md.
 * Tiles: a work item is kRows rows: queries of one head, or fewer of several heads of a GQA group.
 *        K and V pass in tiles of 128 keys: all that it sees, or one segment of them.
 * Warps: one producer thread draws items and loads Q, and two or three warps load K and V. Two or
 *        three consumer warpgroups hold 64 rows each. A consumer starts Q K^T of one tile together
 *        with P V of the one before, even across items. They play ping-pong: one does its online
 *        softmax while the next has the tensor cores.
 *        With kRows of IG_CELL, two consumers each have a row of the table, and K and V pass in
 *        cells of 64 keys. Neither consumer then waits for the other's turn.
 * Order: key tiles ascend within a segment, summed in f32, and segments are folded ascending. A
 *        tile that is hidden from a row changes none of its bits, so they do not depend on kRows or
 *        on the rows beside it. */
#ifndef IG_FWD_SM90_KERNEL_CUH
#define IG_FWD_SM90_KERNEL_CUH

#include "core/plan/variants.h"
#include "core/sm90/registers.cuh"
#include "fwd/common/inline_check.cuh"
#include "fwd/sm90/cell_consumer.cuh"
#include "fwd/sm90/cell_loader.cuh"
#include "fwd/sm90/consumer.cuh"
#include "fwd/sm90/loader.cuh"
#include "fwd/sm90/producer.cuh"

namespace ig::forward {

/* Zeroes the slabs that no load fills. The same goes for the rows that packing leaves over: another
 * kernel's leftovers could give them huge logits, whose slow path would hold up the other rows. */
template <typename Memory>
IG_DEVICE void clear_unloaded(const ig_sm90_forward_params &params, Memory &shared) {
  constexpr int kThreads = Memory::kThreads;
  const bool is_filled = params.packing.heads * params.packing.queries == kWarpgroupRows;
  const int columns = (params.slabs[IG_SCORE_OPERAND] + params.slabs[IG_VALUE_OPERAND]) * IG_SLAB;
  if (is_filled && columns == kInSlabs<Memory::kDim> + kInSlabs<Memory::kDimV>) return;
  const int q_slabs = is_filled ? params.slabs[IG_SCORE_OPERAND] : 0;
  if constexpr (Memory::kHeld > 0) {
    for (auto &tile : shared.held_q) tile.clear_from(q_slabs, kThreads);
  }
  if constexpr (Memory::kHeld < Memory::kDim) {
    for (auto &stage : shared.q) {
      for (auto &tile : stage)
        tile.clear_from(greater(q_slabs - Memory::kHeld / IG_SLAB, 0), kThreads);
    }
  }
  for (int operand = 0; operand < IG_OPERANDS; operand++) {
    for (auto &tile : shared.tiles[operand]) tile.clear_from(params.slabs[operand], kThreads);
  }
}

template <typename Element, typename Memory, ig_tier kTier>
IG_DEVICE void run_block(const ig_sm90_forward_params &params) {
  constexpr int kDim = Memory::kDim;
  using Registers = RegisterBudget<Memory::kConsumers, (Memory::kDimV > 2 * IG_SLAB)>;
  using OwnLoader = std::conditional_t<Memory::kByCells, CellLoader<kDim>, Loader<Memory, kTier>>;
  using OwnConsumer = std::conditional_t<Memory::kByCells, CellConsumer<Element, kDim>,
                                         Consumer<Element, Memory, kTier>>;
  auto &shared = ptx::shared_memory<Memory>();
  if (ptx::thread_index() == 0) {
    ptx::map_prefetch(&params.q);
    for (const ig_tile_map &map : params.keys) ptx::map_prefetch(&map);
    if (params.has_o_map != 0) ptx::map_prefetch(&params.o);
  }
  shared.init(params.key_loaders);
  check_inline<Memory::kThreads>(params.check, params.geometry, params.outputs);
  clear_unloaded(params, shared);
  ptx::fence_async_shared();
  ptx::sync_block();
  const int warp = warp_index();
  if (warp < kWarpgroupWarps) {
    ptx::shrink_registers<Registers::kProducer>();
    if (warp == 0) {
      if (ptx::elect_one()) Producer<Memory, kTier>(params, shared).run();
    } else if (warp <= 1 + params.key_loaders) {
      OwnLoader(params, shared, warp - 1).run();
    }
  } else {
    ptx::grow_registers<Registers::kConsumer>();
    EarlierRest<Memory> rest;
    OwnConsumer(params, shared, warp - kWarpgroupWarps, rest).run();
  }
}

}  // namespace ig::forward

#define IG_DEFINE_FORWARD(name, dtype, dim, dim_v, tier, rows)                 \
  using Memory = ig::forward::Shared<dim, dim_v, rows>;                        \
  IG_KERNEL(name, ig_sm90_forward_params, Memory::kThreads, 1, sizeof(Memory), \
            ig::forward::run_block<IG_ELEMENT_##dtype, Memory, IG_TIER_##tier>)

#define IG_DEFINE_KERNEL(pass, family, dtype, dim, tier, rows)                                \
  IG_DEFINE_FORWARD(IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows), dtype, dim, dim, \
                    tier, rows)

#define IG_DEFINE_FITTED_KERNEL(pass, family, dtype, variant_dim, dim, dim_v, tier)              \
  IG_DEFINE_FORWARD(IG_FITTED_KERNEL(pass, family, dtype, variant_dim, dim, dim_v, tier), dtype, \
                    dim, dim_v, tier, 128)

#endif
