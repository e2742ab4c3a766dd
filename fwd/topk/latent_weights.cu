/* key_weights, sm_90a, with the bits of key_weights.cu.
 * Tiles: a block takes a query's items of 64 heads in a row, and adds each to what the last stored.
 * Warps: one warpgroup gathers, and one multiplies and sums. */
#include "core/topk/latent.cuh"
#include "fwd/topk/key_weights.cuh"

namespace ig::topk {
namespace {

template <int kDim>
struct WeightMemory {
  using Rows = LatentRows<kDim, 2, false>;

  Rows rows;
  float sums[2][kWarpgroupWarps][IG_SLOT_TILE]; /* by the stage of their keys */
  LatentSignals<Rows> signals;
};

template <typename Element, int kDim>
class Weigher {
 public:
  IG_DEVICE Weigher(const ig_key_weights_params &params, WeightMemory<kDim> &shared)
      : params_(params), shared_(shared) {}

  IG_DEVICE void run(const Item &item, int tiles) {
    const HeadWeights heads(params_, item.query, item.first_member + own_warp() * IG_WARP_ROWS);
    const int thread = ptx::thread_index() % kWarpgroupSize;
    IG_NO_UNROLL for (int tile = 0; tile < tiles; tile++, keys_.advance()) {
      const int slot = tile * IG_SLOT_TILE + thread;
      const bool stores = thread < IG_SLOT_TILE && slot < params_.inputs.slots;
      float total = stores && item.first_member > 0 ? key_weight(params_, item.query, slot) : 0;
      ptx::sync_warp();
      sum_heads(heads, tile == tiles - 1);
      ptx::named_sync(1, kWarpgroupSize);
      if (stores) {
        IG_UNROLL for (const auto &sums : shared_.sums[keys_.stage]) total += sums[thread];
        key_weight(params_, item.query, slot) = total;
      }
      ptx::sync_warp();
    }
    if (item.first_member > 0) return;
    IG_NO_UNROLL for (int slot = tiles * IG_SLOT_TILE + thread; slot < params_.inputs.slots;
                      slot += kWarpgroupSize) {
      key_weight(params_, item.query, slot) = 0;
    }
  }

 private:
  static IG_DEVICE int own_warp() { return warp_index() % kWarpgroupWarps; }

  IG_DEVICE void sum_heads(const HeadWeights &heads, bool is_last) {
    auto &signals = shared_.signals;
    Scores scores;
    start_scores<Element>(scores, shared_.rows, signals, keys_);
    const SlotBits seen = signals.seen(keys_.stage);
    finish_product<0>(scores);
    ptx::sync_warp();
    ptx::barrier_arrive_warp(&signals.keys_read[keys_.stage]);
    if (is_last) ptx::barrier_arrive_warp(&signals.heads_read);
    heads.sum(scores, params_.inputs.terms, seen);
    const int lane = lane_index();
    const int warp = own_warp();
    IG_UNROLL for (int i = 0; i < kTileValues; i++) {
      if (half_of(i) != 0 || lane >= 4) continue;
      shared_.sums[keys_.stage][warp][slot_of_value(lane, i)] = scores[i];
    }
    ptx::sync_warp();
  }

  const ig_key_weights_params &params_;
  WeightMemory<kDim> &shared_;
  PipelineState<2> keys_;
};

template <typename Element, int kDim>
IG_DEVICE void weigh_keys(const ig_key_weights_params &params) {
  auto &shared = ptx::shared_memory<WeightMemory<kDim>>();
  if (ptx::thread_index() == 0) {
    shared.signals.init(kWarpgroupWarps, kWarpgroupWarps, kWarpgroupWarps);
    ptx::fence_barrier_init();
  }
  follow_previous_kernel();
  ptx::sync_block();
  if (warp_index() < kWarpgroupWarps) {
    LatentLoader(params.inputs, shared.rows, shared.signals)
        .run(Item::items_of_query(params.inputs, IG_PART_HEADS));
  } else {
    Weigher<Element, kDim> weigher(params, shared);
    shared.signals.for_items([&](const Item &item, int tiles) { weigher.run(item, tiles); });
  }
}

}  // namespace
}  // namespace ig::topk

#define IG_DEFINE(dtype, dim)                                                                    \
  IG_KERNEL(ig_latent_weights_##dtype##_##dim, ig_key_weights_params, 2 * ig::kWarpgroupSize, 1, \
            sizeof(ig::topk::WeightMemory<dim>), ig::topk::weigh_keys<IG_ELEMENT_##dtype, dim>);
IG_LATENT_SHAPES(IG_DEFINE)
