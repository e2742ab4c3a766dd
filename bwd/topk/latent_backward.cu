/* dQ and the shares of top-k attention, sm_90a, with the bits of query_gradient.cu and
 * make_shares.cu.
 * Tiles: an item is 64 heads of one query. Its Q and dO leave room for one tile of 64 keys, and the
 *        next arrives while the shares of this one are made.
 * Warps: one warpgroup gathers. Of two consumers, the first multiplies S and the second dP, which
 * it hands to the first. Each then sums 256 columns of dQ, and makes those of the shares. Of a K's
 * last 64 columns, the first makes the shares and the second sums dQ. */
#include "bwd/topk/gradient.cuh"
#include "core/topk/latent.cuh"
#include "core/topk/store.cuh"

namespace ig::topk {
namespace {

constexpr int kConsumers = 2;
constexpr int kBackwardThreads = (kConsumers + 1) * kWarpgroupSize;
constexpr int kLoaderRegisters = 40, kConsumerRegisters = 232;
constexpr int kOwnSlabs = IG_MAX_DIM_V / IG_SLAB / kConsumers;
constexpr int kLastSlab = IG_MAX_DIM_V / IG_SLAB;

/* The consumers' named barriers, in a step's order. At the first, the keys have arrived, and both
 * have done with the last step's weights. dP then runs while the first consumer makes P. */
enum { kScoresStarted = 1, kWeightsWritten };

template <int kDim>
struct BackwardMemory {
  using Rows = LatentRows<kDim, 1, true>;

  Rows rows;
  /* dS and P. Before them, a warp's rows of both hold its dP - D. */
  Tile<IG_PART_HEADS, IG_SLOT_TILE> weights[IG_OPERANDS];
  /* ptxas would move a named barrier ahead of the arithmetic that it should follow. */
  Barrier handed_over[kWarpgroupWarps];
  LatentSignals<Rows> signals;
};

template <typename Element, int kDim, int kConsumer>
class Consumer {
  static constexpr bool kIsWide = kDim > IG_MAX_DIM_V;
  static constexpr bool kSumsLastSlab = kIsWide && kConsumer == 1;
  /* The other has the registers for dS^T and P^T, which spares shared memory's bandwidth. */
  static constexpr bool kHoldsWeights = !kSumsLastSlab;
  using Slab = float[IG_SLAB / 2];

 public:
  IG_DEVICE Consumer(const ig_topk_backward_params &params, BackwardMemory<kDim> &shared)
      : params_(params), shared_(shared) {}

  IG_DEVICE void run(const Item &item, int tiles) {
    const HeadStats stats(params_, item.query, item.first_member + first_row());
    float dq[kOwnSlabs * IG_SLAB / 2] = {};
    Slab last_dq = {};
    uint32_t entry = first_entry_of(params_, item, IG_PART_HEADS);
    IG_NO_UNROLL for (int left = tiles; left > 0; left--, entry += IG_SLOT_TILE) {
      if constexpr (kConsumer == 0) {
        write_weights(stats);
      } else {
        hand_over(stats, item, entry);
      }
      ptx::named_sync(kWeightsWritten, kConsumers * kWarpgroupSize);
      const uint32_t seen = seen_by_warp();
      add_to_dq(dq, last_dq);
      make_shares(item, entry + first_row(), seen);
    }
    if (tiles > 0) ptx::barrier_arrive_warp(&shared_.signals.heads_read);
    if constexpr (kSumsLastSlab) store(item, kLastSlab, last_dq);
    store(item, kConsumer * kOwnSlabs, dq);
  }

 private:
  static IG_DEVICE int first_row() {
    return static_cast<int>(fresh_warp_index() % kWarpgroupWarps) * IG_WARP_ROWS;
  }

  IG_DEVICE bool adds_to_shares(const Item &item) const {
    return IsBf16<Element>::value &&
           is_second_part(params_.shares, ptx::uniform(item.first_member));
  }

  IG_DEVICE Quad &handed(int quad) const {
    constexpr int kQuads = kTileValues / 4 / IG_OPERANDS;
    auto *own = reinterpret_cast<Quad *>(shared_.weights[quad / kQuads].chunks[0][first_row()]);
    return own[quad % kQuads * kWarpSize + lane_index()];
  }

  IG_DEVICE uint32_t seen_by_warp() const {
    return shared_.signals.seen_by_warp[0][first_row() / IG_WARP_ROWS];
  }

  /* The first part's shares have left L2 by now, and adds that miss there are slow. */
  IG_DEVICE void prefetch_first_part(uint32_t first_entry) const {
    const ig_shares &shares = params_.shares;
    const int rows = kWarpSize - ptx::count_leading_zeros(seen_by_warp());
    if (rows > 0 && lane_index() == 0) {
      ptx::prefetch(static_cast<const Bf16 *>(shares.values) + int64_t{first_entry} * shares.width,
                    rows * shares.width * int{sizeof(Bf16)});
    }
    ptx::sync_warp();
  }

  IG_DEVICE void hand_over(const HeadStats &stats, const Item &item, uint32_t entry) const {
    ptx::named_sync(kScoresStarted, kConsumers * kWarpgroupSize);
    Scores d_weights;
    start_product<Element, IG_MAX_DIM_V>(d_weights, operand<Major::k>(shared_.rows.d_o),
                                         operand<Major::k>(shared_.rows.k[0]));
    if (adds_to_shares(item)) prefetch_first_part(entry + first_row());
    finish_product<0>(d_weights);
    stats.subtract_delta(d_weights);
    IG_UNROLL for (int i = 0; i < kTileValues; i += 4) handed(i / 4) = quad_of(&d_weights[i]);
    ptx::sync_warp();
    ptx::barrier_arrive_warp(&shared_.handed_over[first_row() / IG_WARP_ROWS]);
  }

  IG_DEVICE void write_weights(const HeadStats &stats) {
    Scores scores;
    start_scores<Element>(scores, shared_.rows, shared_.signals, keys_);
    ptx::named_arrive(kScoresStarted, kConsumers * kWarpgroupSize);
    const SlotBits seen = shared_.signals.seen(0);
    finish_product<0>(scores);
    Packed<IG_SLOT_TILE> rounded;
    stats.weigh(scores, params_, seen, [&](int i, float even, float odd) {
      rounded.words[i / 8][i / 2 % 4] = ptx::pack<Element>(even, odd);
    });
    /* The compiler would put all that behind the barrier. */
    ptx::pin(scores);
    IG_UNROLL for (auto &words : rounded.words) ptx::pin(words);
    ptx::barrier_wait(&shared_.handed_over[first_row() / IG_WARP_ROWS], keys_.parity);
    keys_.advance();
    IG_UNROLL for (int first = 0; first < kTileValues; first += 4) {
      const Quad quad = handed(first / 4);
      IG_UNROLL for (int i = 0; i < 4; i++) scores[first + i] *= quad.at[i];
    }
    ptx::sync_warp();
    shared_.weights[IG_VALUE_OPERAND].write(first_row(), rounded);
    rounded.template round<Element>(scores);
    shared_.weights[IG_SCORE_OPERAND].write(first_row(), rounded);
    ptx::fence_async_shared();
  }

  template <int kCount>
  IG_DEVICE void add_to_dq(float (&dq)[kCount], Slab &last_dq) {
    const auto d_scores = operand<Major::k>(shared_.weights[IG_SCORE_OPERAND]);
    const auto &keys = shared_.rows.k[0];
    start_product<Element, IG_SLOT_TILE>(dq, d_scores,
                                         operand<Major::mn>(keys, kConsumer * kOwnSlabs), true);
    if constexpr (kSumsLastSlab) {
      start_product<Element, IG_SLOT_TILE>(last_dq, d_scores, operand<Major::mn>(keys, kLastSlab),
                                           true);
      finish_product<0>(last_dq);
    }
    if constexpr (kHoldsWeights) {
      IG_UNROLL for (int i = 0; i < IG_OPERANDS; i++) {
        shared_.weights[i].read_transposed(first_row(), held_[i]);
      }
    }
    finish_product<0>(dq);
    ptx::sync_warp();
    ptx::barrier_arrive_warp(&shared_.signals.keys_read[0]);
  }

  template <ig_operand kOperand, typename Heads>
  IG_DEVICE void start_share(Slab &share, Heads heads, bool add) {
    if constexpr (kHoldsWeights) {
      start_product<Element>(share, held_[kOperand], heads, add);
    } else {
      start_product<Element, IG_PART_HEADS>(share, operand<Major::mn>(shared_.weights[kOperand]),
                                            heads, add);
    }
  }

  IG_DEVICE void make_shares(const Item &item, uint32_t first_entry, uint32_t seen) {
    const ig_shares &shares = params_.shares;
    if (shares.is_f32 != 0) return make_shares(LaneShares<float>(shares, first_entry, seen));
    if constexpr (IsBf16<Element>::value) {
      if (adds_to_shares(item)) {
        make_shares(LaneShares<Bf16, ptx::add_bf16s>(shares, first_entry, seen));
      } else {
        make_shares(LaneShares<Bf16>(shares, first_entry, seen));
      }
    }
  }

  template <typename Shares>
  IG_DEVICE void make_shares(const Shares &shares) {
    Slab share;
    const auto store = [&](int column) {
      finish_product<0>(share);
      shares.store(column, IG_SLAB, share);
    };
    constexpr int kFirst = kConsumer * kOwnSlabs;
    if (params_.shares.dv_column == 0) {
      IG_UNROLL for (int slab = kFirst; slab < kFirst + kOwnSlabs; slab++) {
        start_share<IG_SCORE_OPERAND>(share, operand<Major::mn>(shared_.rows.q, slab), false);
        start_share<IG_VALUE_OPERAND>(share, operand<Major::mn>(shared_.rows.d_o, slab), true);
        store(slab * IG_SLAB);
      }
    } else {
      IG_NO_UNROLL for (int slab = kFirst; slab < kFirst + kOwnSlabs; slab++) {
        start_share<IG_SCORE_OPERAND>(share, operand<Major::mn>(shared_.rows.q, slab), false);
        store(slab * IG_SLAB);
        start_share<IG_VALUE_OPERAND>(share, operand<Major::mn>(shared_.rows.d_o, slab), false);
        store(kDim + slab * IG_SLAB);
      }
    }
    if constexpr (kIsWide && kConsumer == 0) {
      start_share<IG_SCORE_OPERAND>(share, operand<Major::mn>(shared_.rows.q, kLastSlab), false);
      store(kLastSlab * IG_SLAB);
    }
  }

  template <int kCount>
  IG_DEVICE void store(const Item &item, int slab, float (&dq)[kCount]) const {
    IG_UNROLL for (float &value : dq) value = ptx::fma(value, params_.dq.scale, 0);
    store_heads<Element>(params_.dq, item.query, params_.inputs.group,
                         item.first_member + first_row(), slab * IG_SLAB, dq);
  }

  const ig_topk_backward_params &params_;
  BackwardMemory<kDim> &shared_;
  PipelineState<1> keys_;
  Packed<IG_PART_HEADS> held_[IG_OPERANDS];
};

template <typename Element, int kDim, int kConsumer>
IG_DEVICE void consume(const ig_topk_backward_params &params, BackwardMemory<kDim> &shared) {
  ptx::grow_registers<kConsumerRegisters>();
  Consumer<Element, kDim, kConsumer> consumer(params, shared);
  shared.signals.for_items([&](const Item &item, int tiles) { consumer.run(item, tiles); });
}

template <typename Element, int kDim>
IG_DEVICE void latent_backward(const ig_topk_backward_params &params) {
  auto &shared = ptx::shared_memory<BackwardMemory<kDim>>();
  if (ptx::thread_index() == 0) {
    constexpr int kWarps = kConsumers * kWarpgroupWarps;
    shared.signals.init(kWarps, kWarps, kWarps);
    for (Barrier &barrier : shared.handed_over) ptx::barrier_init(&barrier, 1);
    ptx::fence_barrier_init();
  }
  follow_previous_kernel();
  ptx::sync_block();
  const int role = warp_index() / kWarpgroupWarps;
  if (role == 0) {
    ptx::shrink_registers<kLoaderRegisters>();
    LatentLoader(params.inputs, shared.rows, shared.signals).run(params.parts_in_turn);
  } else if (role == 1) {
    consume<Element, kDim, 0>(params, shared);
  } else {
    consume<Element, kDim, 1>(params, shared);
  }
}

}  // namespace
}  // namespace ig::topk

#define IG_DEFINE(dtype, dim)                                                     \
  IG_KERNEL(ig_latent_backward_##dtype##_##dim, ig_topk_backward_params,          \
            ig::topk::kBackwardThreads, 1, sizeof(ig::topk::BackwardMemory<dim>), \
            ig::topk::latent_backward<IG_ELEMENT_##dtype, dim>);
IG_LATENT_SHAPES(IG_DEFINE)
