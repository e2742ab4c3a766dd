/* Top-k forward, from sm_80 on.
 * Math:  S = logits of Q K[ids]^T; LSE = log sum exp(S); O = exp(S - LSE) V[ids].
 * Tiles: an item is 16 heads of one query, and its slots pass in tiles of 64.
 * Warps: each of four multiplies a quarter of the slots, takes the whole softmax, and sums a
 * quarter of O's columns. Order: tiles ascend within a segment, summed in f32, and segments are
 * folded ascending. An empty tile changes no bit. */
#include "core/topk/panels.cuh"
#include "core/topk/store.cuh"
#include "fwd/topk/rows.cuh"

namespace ig::topk {
namespace {

template <typename Element>
using ForwardPanels = Panels<Element, 1, IG_VALUE_OPERAND>;

template <typename Element>
IG_DEVICE void attend(const ig_topk_forward_params &params, const Item &item, bool &saw_bad_id) {
  using Mainloop = ForwardPanels<Element>;
  constexpr int kCount = IG_MAX_DIM_V / 2 / kWarps;
  const ig_topk_inputs &inputs = params.inputs;
  Mainloop panels(inputs, ptx::shared_memory<typename Mainloop::Memory>(), item.query,
                  item.first_member);
  HeadRows rows;
  float sums[kCount];
  Quad earlier[kCount / 4];
  for_segments(item.tiles, [&](Span tiles, bool is_last) {
    fill(sums, 0);
    IG_NO_UNROLL for (int tile = tiles.begin; tile < tiles.end; tile++) {
      const SlotBits seen = panels.start(tile, saw_bad_id);
      if (seen == 0) continue;
      Scores scores;
      panels.dots(scores, IG_SCORE_OPERAND);
      rescale(sums, rows.add(scores, inputs.terms, seen));
      panels.add_weighted(sums, scores);
    }
    SegmentEnd end = rows.end_segment();
    if (is_last)
      end.inverse = rows.finish(params, item.query, item.first_member, warp_index() == 0);
    fold(sums, ptx::in_local_memory(earlier), end, tiles.begin > 0, is_last);
  });
  Mainloop::for_panels(sums, [&](int first_column, auto &values) {
    store_heads<Element>(params.o, item.query, inputs.group, item.first_member, first_column,
                         values);
  });
}

template <typename Element>
IG_DEVICE void run_block(const ig_topk_forward_params &params) {
  follow_previous_kernel();
  bool saw_bad_id = false;
  for_block_items(params.inputs, IG_WARP_HEADS,
                  ptx::shared_memory<typename ForwardPanels<Element>::Memory>().items, saw_bad_id,
                  [&](const Item &item) { attend<Element>(params, item, saw_bad_id); });
  report_bad_ids(params.inputs, saw_bad_id);
}

}  // namespace
}  // namespace ig::topk

#define IG_DEFINE(dtype, stem)                                           \
  IG_KERNEL(stem##_##dtype, ig_topk_forward_params, IG_TOPK_THREADS, 2,  \
            sizeof(ig::topk::ForwardPanels<IG_ELEMENT_##dtype>::Memory), \
            ig::topk::run_block<IG_ELEMENT_##dtype>);
IG_FLOAT_DTYPES(IG_DEFINE, ig_forward_topk)
