/* dQ of top-k attention, from sm_80 on. It also leaves dS and P for make_shares.cu.
 * Math:  P = exp(S - LSE); dS = P (dO V[ids]^T - D); dQ = scale dS K[ids].
 * Tiles: an item is 16 heads of one query, and its slots pass in tiles of 64.
 * Warps: each of four multiplies a quarter of the slots, and sums a quarter of dQ's columns.
 * Order: tiles ascend. P and dS are rounded to the element type; all sums are f32. */
#include "bwd/topk/gradient.cuh"
#include "core/topk/panels.cuh"
#include "core/topk/store.cuh"

namespace ig::topk {
namespace {

template <typename Element>
using GradientPanels = Panels<Element, IG_OPERANDS, IG_SCORE_OPERAND>;

/* Stores value i of a tile's dS or P, if its slot is one of this warp's. */
template <typename Element>
class WeightStore {
 public:
  IG_DEVICE WeightStore(const ig_topk_backward_params &params, const Item &item, int tile)
      : heads_(params.stored_heads), slots_(params.inputs.slots - tile * IG_SLOT_TILE) {
    const int64_t entry = first_entry_of(params, item, IG_WARP_HEADS) + tile * IG_SLOT_TILE;
    first_ = static_cast<Element *>(params.weights) + entry * IG_OPERANDS * heads_ +
             item.first_member % params.shares.heads + row_in_warp(lane_, 0);
  }

  IG_DEVICE void operator()(ig_operand operand, int i, float value) const {
    const int slot = slot_of_value(lane_, i);
    if (slot_of_value(0, i) / kWarpSlots != warp_ || slot >= slots_) return;
    const int offset = (slot * IG_OPERANDS + operand) * heads_ + row_in_warp(0, half_of(i));
    first_[offset] = ptx::from_float<Element>(value);
  }

 private:
  const int lane_ = lane_index(), warp_ = warp_index();
  const int heads_, slots_;
  Element *first_;
};

template <typename Element>
IG_DEVICE void sum_item(const ig_topk_backward_params &params, const Item &item) {
  using Mainloop = GradientPanels<Element>;
  constexpr int kOwnPanels = (IG_MAX_DIM / IG_SLAB + kWarps - 1) / kWarps;
  const ig_topk_inputs &inputs = params.inputs;
  Mainloop panels(inputs, ptx::shared_memory<typename Mainloop::Memory>(), item.query,
                  item.first_member);
  const HeadStats stats(params, item.query, item.first_member);
  float dq[kOwnPanels * kPanelValues] = {};
  bool saw_bad_id = false;
  IG_NO_UNROLL for (int tile = 0; tile < item.tiles; tile++) {
    const SlotBits seen = panels.start(tile, saw_bad_id);
    if (seen == 0) continue;
    Scores scores;
    panels.dots(scores, IG_SCORE_OPERAND);
    const WeightStore<Element> store(params, item, tile);
    stats.weigh(scores, params, seen, [&](int i, float even, float odd) {
      store(IG_VALUE_OPERAND, i, even);
      store(IG_VALUE_OPERAND, i + 1, odd);
    });
    ptx::sync_warp();
    Scores d_weights;
    panels.dots(d_weights, IG_VALUE_OPERAND);
    stats.subtract_delta(d_weights);
    IG_UNROLL for (int i = 0; i < kTileValues; i++) {
      scores[i] *= d_weights[i];
      store(IG_SCORE_OPERAND, i, scores[i]);
    }
    ptx::sync_warp();
    panels.add_weighted(dq, scores);
  }
  IG_UNROLL for (float &value : dq) value = ptx::fma(value, params.dq.scale, 0);
  Mainloop::for_panels(dq, [&](int first_column, auto &values) {
    store_heads<Element>(params.dq, item.query, inputs.group, item.first_member, first_column,
                         values);
  });
}

template <typename Element>
IG_DEVICE void query_gradient(const ig_topk_backward_params &params) {
  follow_previous_kernel();
  bool saw_bad_id = false;
  for_block_items(params.inputs, IG_WARP_HEADS,
                  ptx::shared_memory<typename GradientPanels<Element>::Memory>().items, saw_bad_id,
                  [&](const Item &item) { sum_item<Element>(params, item); });
}

}  // namespace
}  // namespace ig::topk

#define IG_DEFINE(dtype, stem)                                            \
  IG_KERNEL(stem##_##dtype, ig_topk_backward_params, IG_TOPK_THREADS, 2,  \
            sizeof(ig::topk::GradientPanels<IG_ELEMENT_##dtype>::Memory), \
            ig::topk::query_gradient<IG_ELEMENT_##dtype>);
IG_FLOAT_DTYPES(IG_DEFINE, ig_topk_dq)
