/* The low part of each large LSE that the caller gave without one, ahead of OGradDotO. It is
 * bwd/ograd_dot_o/large_lse.cuh for top-k attention, but writes a copy of every LSE in two parts.
 * Tiles: a block copies 16 heads of 128 queries, and then computes any with a large LSE again.
 * Order: tiles of slots ascend, summed in f32. */
#include "bwd/common/large_rows.cuh"
#include "bwd/topk/params.h"
#include "core/topk/panels.cuh"

namespace ig::topk {
namespace {

template <typename Element>
struct LseMemory {
  using Mainloop = Panels<Element, 1, IG_OPERANDS>;

  typename Mainloop::Memory mainloop;
  uint32_t large[kWarps]; /* a bit for each query */
};

/* By one thread. Returns whether one of them is large. */
IG_DEVICE bool copy_heads(const ig_topk_lse_params &params, const Query &query, int first_member) {
  const int group = params.inputs.group;
  bool has_large = false;
  for (int i = 0; i < lesser<int>(group - first_member, IG_WARP_HEADS); i++) {
    const float lse = query.statistic(params.given, group, first_member + i);
    query.statistic(params.lse, group, first_member + i) = lse;
    query.statistic(params.lse_low, group, first_member + i) = 0;
    has_large |= backward::needs_mark(lse);
  }
  return has_large;
}

IG_DEVICE void finish_head(const ig_topk_lse_params &params, const Query &query, int member,
                           RowSums sums) {
  const int group = params.inputs.group;
  const Lse given = {query.statistic(params.given, group, member), 0};
  if (!backward::needs_mark(given.high)) return;
  const float sink =
      params.sink.ndim != 0 ? load_sink(params.sink, query.key_head * group + member) : -kInfinity;
  const Lse own = Joined::of(Lse::of({sums.shift, 0}, sums.sum), {sink, 0}).lse;
  if (given.is_explained_by(own)) {
    query.statistic(params.lse, group, member) = own.high;
    query.statistic(params.lse_low, group, member) = own.low;
  } else if (params.inputs.faults != nullptr && given.blurs(own.high)) {
    ptx::atomic_or(params.inputs.faults, IG_FAULT_LARGE_LSE);
  }
}

template <typename Element>
IG_DEVICE void compute_again(const ig_topk_lse_params &params, const Query &query,
                             int first_member) {
  const ig_topk_inputs &inputs = params.inputs;
  auto &memory = ptx::shared_memory<LseMemory<Element>>();
  typename LseMemory<Element>::Mainloop panels(inputs, memory.mainloop, query, first_member);
  Softmax softmax;
  softmax.start_empty();
  bool saw_bad_id = false;
  const int tiles = Slots(inputs, query).count_tiles(saw_bad_id);
  IG_NO_UNROLL for (int tile = 0; tile < tiles; tile++) {
    const SlotBits seen = panels.start(tile, saw_bad_id);
    if (seen == 0) continue;
    Scores scores;
    panels.dots(scores, IG_SCORE_OPERAND);
    add_tile(softmax, scores, inputs.terms, seen, [](const auto & /*rescale*/) {});
  }
  IG_UNROLL for (int half = 0; half < 2; half++) {
    const RowSums sums = softmax.sums(half);
    const int row = row_in_warp(lane_index(), half);
    if (ptx::thread_index() < kWarpSize && lane_index() % 4 == 0 &&
        row < inputs.group - first_member) {
      finish_head(params, query, first_member + row, sums);
    }
    ptx::sync_warp();
  }
}

template <typename Element>
IG_DEVICE void find_large_lses(const ig_topk_lse_params &params) {
  const ig_topk_inputs &inputs = params.inputs;
  auto &large = ptx::shared_memory<LseMemory<Element>>().large;
  const uint32_t queries = inputs.wave.planes * inputs.wave.rows;
  const uint32_t runs = Item::items_of_query(inputs, IG_WARP_HEADS);
  const uint32_t items = (queries + IG_TOPK_THREADS - 1) / IG_TOPK_THREADS * runs;
  follow_previous_kernel();
  IG_NO_UNROLL for (uint32_t item = ptx::block_index(); item < items; item += ptx::block_count()) {
    const uint32_t first = item / runs * IG_TOPK_THREADS;
    const int first_member = static_cast<int>(item % runs) * IG_WARP_HEADS;
    const uint32_t own = first + ptx::thread_index();
    Query query = {};
    const uint32_t votes = ptx::ballot(own < queries && query.find(inputs, own) &&
                                       copy_heads(params, query, first_member));
    ptx::sync_block();
    if (lane_index() == 0) large[fresh_warp_index()] = votes;
    ptx::sync_block();
    IG_NO_UNROLL for (int at = 0; at < IG_TOPK_THREADS; at++) {
      if ((large[at / kWarpSize] >> at % kWarpSize & 1U) != 0 && query.find(inputs, first + at)) {
        compute_again<Element>(params, query, first_member);
      }
    }
  }
}

}  // namespace
}  // namespace ig::topk

#define IG_DEFINE(dtype, stem)                                      \
  IG_KERNEL(stem##_##dtype, ig_topk_lse_params, IG_TOPK_THREADS, 2, \
            sizeof(ig::topk::LseMemory<IG_ELEMENT_##dtype>),        \
            ig::topk::find_large_lses<IG_ELEMENT_##dtype>);
IG_FLOAT_DTYPES(IG_DEFINE, ig_topk_large_lse)
