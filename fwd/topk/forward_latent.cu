/* Top-k forward, sm_90a, with the bits of forward_topk.cu.
 * Tiles: an item is 64 heads of one query. Two tiles of 64 keys are in shared memory, and serve as
 *        V too.
 * Warps: one warpgroup gathers. One multiplies Q K^T and takes the softmax, a tile ahead of the
 * last two, which each sum half of O's columns. */
#include "core/topk/latent.cuh"
#include "core/topk/store.cuh"
#include "fwd/topk/rows.cuh"

namespace ig::topk {
namespace {

constexpr int kSummers = 2;
constexpr int kThreads = (2 + kSummers) * kWarpgroupSize;
constexpr int kLoaderRegisters = 56, kScorerRegisters = 104, kSummerRegisters = 176;

/* From a warp of the scorer to the same warp of each summer. A lane reads what its peer wrote. */
struct Handover {
  union {
    Vector<uint32_t, 4> weights[IG_SLOT_TILE / 16][kWarpSize];
    SegmentEnd ends[kWarpSize];
  };
  Factors factors[kWarpSize];
  Pipeline<1> pipeline;
};

template <int kDim>
struct Memory {
  using Rows = LatentRows<kDim, 2, false>;

  Rows rows;
  Handover handovers[kWarpgroupWarps];
  LatentSignals<Rows> signals;
};

IG_DEVICE int warp_in_group() { return warp_index() % kWarpgroupWarps; }

template <typename Element, int kDim>
class Scorer {
 public:
  IG_DEVICE Scorer(const ig_topk_forward_params &params, Memory<kDim> &shared)
      : params_(params), shared_(shared), handover_(shared.handovers[warp_in_group()]) {}

  IG_DEVICE void run(const Item &item, int count) {
    HeadRows rows;
    for_segments(count, [&](Span tiles, bool is_last) {
      IG_NO_UNROLL for (int tile = tiles.begin; tile < tiles.end; tile++) {
        step(rows, tile == count - 1);
      }
      SegmentEnd end = rows.end_segment();
      const int first_member = item.first_member + warp_in_group() * IG_WARP_ROWS;
      if (is_last) end.inverse = rows.finish(params_, item.query, first_member, true);
      hand_over([&](int lane) { handover_.ends[lane] = end; });
    });
  }

 private:
  IG_DEVICE void step(HeadRows &rows, bool is_last) {
    Scores scores;
    start_scores<Element>(scores, shared_.rows, shared_.signals, keys_);
    const SlotBits seen = shared_.signals.seen(keys_.stage);
    keys_.advance();
    finish_product<0>(scores);
    if (is_last) ptx::barrier_arrive_warp(&shared_.signals.heads_read);
    const Factors factors = rows.add(scores, params_.inputs.terms, seen);
    Packed<IG_SLOT_TILE> weights;
    weights.template round<Element>(scores);
    hand_over([&](int lane) {
      IG_UNROLL for (int step = 0; step < Packed<IG_SLOT_TILE>::kSteps; step++) {
        const auto &words = weights.words[step];
        handover_.weights[step][lane] = {{words[0], words[1], words[2], words[3]}};
      }
      handover_.factors[lane] = factors;
    });
  }

  template <typename Write>
  IG_DEVICE void hand_over(Write write) {
    handover_.pipeline.wait_empty(handed_);
    handed_.advance();
    write(lane_index());
    ptx::sync_warp();
    ptx::barrier_arrive_warp(&handover_.pipeline.full[0]);
  }

  const ig_topk_forward_params &params_;
  Memory<kDim> &shared_;
  Handover &handover_;
  PipelineState<2> keys_;
  PipelineState<1> handed_;
};

template <typename Element, int kDim>
class Summer {
  static constexpr int kColumns = IG_MAX_DIM_V / kSummers;

 public:
  using Earlier = Quad[kColumns / 8];

  IG_DEVICE Summer(const ig_topk_forward_params &params, Memory<kDim> &shared, Earlier &earlier)
      : params_(params),
        shared_(shared),
        handover_(shared.handovers[warp_in_group()]),
        earlier_(earlier) {}

  IG_DEVICE void run(const Item &item, int count) {
    float sums[kColumns / 2];
    for_segments(count, [&](Span tiles, bool is_last) {
      fill(sums, 0);
      IG_NO_UNROLL for (int tile = tiles.begin; tile < tiles.end; tile++) step(sums);
      SegmentEnd end = {};
      take_over([&](int lane) { end = handover_.ends[lane]; });
      fold(sums, ptx::in_local_memory(earlier_), end, tiles.begin > 0, is_last);
    });
    store_heads<Element>(params_.o, item.query, params_.inputs.group,
                         item.first_member + warp_in_group() * IG_WARP_ROWS, first_column(), sums);
  }

 private:
  static IG_DEVICE int first_column() {
    return warp_index() / kWarpgroupWarps % kSummers * kColumns;
  }

  /* The keys have arrived, since the scorer has read them. */
  IG_DEVICE void step(float (&sums)[kColumns / 2]) {
    Packed<IG_SLOT_TILE> weights;
    Factors factors = {};
    take_over([&](int lane) {
      IG_UNROLL for (int step = 0; step < Packed<IG_SLOT_TILE>::kSteps; step++) {
        const Vector<uint32_t, 4> words = handover_.weights[step][lane];
        IG_UNROLL for (int i = 0; i < 4; i++) weights.words[step][i] = words.at[i];
      }
      factors = handover_.factors[lane];
    });
    rescale(sums, factors);
    /* ptxas refuses one product that has more registers than a thread of this block starts with. */
    IG_UNROLL for (int column = 0; column < kColumns; column += kColumns / 2) {
      const int slab = (first_column() + column) / IG_SLAB;
      start_product<Element>(reinterpret_cast<float(&)[kColumns / 4]>(sums[column / 2]), weights,
                             operand<Major::mn>(shared_.rows.k[stage_], slab), true);
    }
    finish_product<0>(sums);
    ptx::barrier_arrive_warp(&shared_.signals.keys_read[stage_]);
    stage_ ^= 1;
  }

  template <typename Read>
  IG_DEVICE void take_over(Read read) {
    handover_.pipeline.wait_full(handed_);
    handed_.advance();
    read(lane_index());
    ptx::sync_warp();
    handover_.pipeline.release(0);
  }

  const ig_topk_forward_params &params_;
  Memory<kDim> &shared_;
  Handover &handover_;
  Earlier &earlier_;
  PipelineState<1> handed_;
  int stage_ = 0;
};

template <typename Element, int kDim>
IG_DEVICE void run_block(const ig_topk_forward_params &params) {
  auto &shared = ptx::shared_memory<Memory<kDim>>();
  if (ptx::thread_index() == 0) {
    constexpr int kSummerWarps = kSummers * kWarpgroupWarps;
    shared.signals.init(kWarpgroupWarps + kSummerWarps, kSummerWarps, kWarpgroupWarps);
    for (Handover &handover : shared.handovers) handover.pipeline.init(kSummers);
    ptx::fence_barrier_init();
  }
  follow_previous_kernel();
  ptx::sync_block();
  const int role = warp_index() / kWarpgroupWarps;
  if (role == 0) {
    ptx::shrink_registers<kLoaderRegisters>();
    LatentLoader(params.inputs, shared.rows, shared.signals).run(1);
  } else if (role == 1) {
    ptx::shrink_registers<kScorerRegisters>();
    Scorer<Element, kDim> scorer(params, shared);
    shared.signals.for_items([&](const Item &item, int tiles) { scorer.run(item, tiles); });
  } else {
    ptx::grow_registers<kSummerRegisters>();
    typename Summer<Element, kDim>::Earlier earlier;
    Summer<Element, kDim> summer(params, shared, earlier);
    shared.signals.for_items([&](const Item &item, int tiles) { summer.run(item, tiles); });
  }
}

}  // namespace
}  // namespace ig::topk

#define IG_DEFINE(dtype, dim)                                                                 \
  IG_KERNEL(ig_forward_latent_##dtype##_##dim, ig_topk_forward_params, ig::topk::kThreads, 1, \
            sizeof(ig::topk::Memory<dim>), ig::topk::run_block<IG_ELEMENT_##dtype, dim>);
IG_LATENT_SHAPES(IG_DEFINE)
