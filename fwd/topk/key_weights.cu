/* key_weights, from sm_80 on. It follows the forward, whose LSE it needs.
 * Math:  a slot's weight is the sum over the GQA group of exp(S - LSE).
 * Tiles: a block takes one query, 16 heads at a time, and its slots pass in tiles of 64.
 * Warps: each of four has a quarter of the slots.
 * Order: 16 heads are added as a tree, and those sums ascending, in f32. */
#include "core/topk/panels.cuh"
#include "fwd/topk/key_weights.cuh"

namespace ig::topk {
namespace {

template <typename Element>
using WeightPanels = Panels<Element, 1, IG_OPERANDS>;

template <typename Element>
IG_DEVICE void add_heads(const ig_key_weights_params &params, const Query &query, int tiles,
                         int first_member) {
  using Mainloop = WeightPanels<Element>;
  Mainloop panels(params.inputs, ptx::shared_memory<typename Mainloop::Memory>(), query,
                  first_member);
  const HeadWeights heads(params, query, first_member);
  const int first = warp_index() * kWarpSlots;
  bool saw_bad_id = false;
  IG_NO_UNROLL for (int tile = 0; tile < tiles; tile++) {
    const SlotBits seen = panels.start(tile, saw_bad_id);
    if (seen == 0) continue;
    WarpScores scores;
    panels.dots(scores, IG_SCORE_OPERAND);
    heads.sum(scores[0], params.inputs.terms, seen >> first);
    const int lane = lane_index();
    IG_UNROLL for (int i = 0; i < kWarpSlots / 2; i++) {
      const int slot = tile * IG_SLOT_TILE + first + slot_of_value(lane, i);
      if (half_of(i) != 0 || lane >= 4 || slot >= params.inputs.slots) continue;
      key_weight(params, query, slot) += scores[0][i];
    }
    ptx::sync_warp();
  }
}

template <typename Element>
IG_DEVICE void weigh_keys(const ig_key_weights_params &params) {
  const ig_topk_inputs &inputs = params.inputs;
  follow_previous_kernel();
  IG_NO_UNROLL for (uint32_t index = ptx::block_index();
                    index < inputs.wave.planes * inputs.wave.rows; index += ptx::block_count()) {
    Query query;
    if (!query.find(inputs, index)) continue;
    IG_NO_UNROLL for (int slot = ptx::thread_index(); slot < inputs.slots;
                      slot += IG_TOPK_THREADS) {
      key_weight(params, query, slot) = 0;
    }
    ptx::sync_warp();
    bool saw_bad_id = false;
    const int tiles = Slots(inputs, query).count_tiles(saw_bad_id);
    IG_NO_UNROLL for (uint32_t run = 0; run < Item::items_of_query(inputs, IG_WARP_HEADS); run++) {
      add_heads<Element>(params, query, tiles, static_cast<int>(run) * IG_WARP_HEADS);
    }
  }
}

}  // namespace
}  // namespace ig::topk

#define IG_DEFINE(dtype, stem)                                          \
  IG_KERNEL(stem##_##dtype, ig_key_weights_params, IG_TOPK_THREADS, 3,  \
            sizeof(ig::topk::WeightPanels<IG_ELEMENT_##dtype>::Memory), \
            ig::topk::weigh_keys<IG_ELEMENT_##dtype>);
IG_FLOAT_DTYPES(IG_DEFINE, ig_key_weights)
