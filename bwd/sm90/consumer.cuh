/* The sm90 backward's consumer: a warpgroup that holds 64 keys and their accumulators of dK and dV.
 * docs/internals/kernels.md has a timeline of its products. */
#ifndef IG_BWD_SM90_CONSUMER_CUH
#define IG_BWD_SM90_CONSUMER_CUH

#include "bwd/sm90/shared.cuh"
#include "core/attention/softcap.cuh"
#include "core/attention/visibility.cuh"

namespace ig::backward {

template <typename Element, int kDim, int kRows, ig_tier kTier>
class Consumer {
  using Memory = Shared<kInSlabs<kDim>, kRows>;
  static constexpr bool kIsFitted = kDim < kInSlabs<kDim>;
  /* V's first columns stay in registers, as many as fit, which spares shared memory's bandwidth. */
  static constexpr int kHeld = kIsFitted ? kDim : (kTier == IG_TIER_plain ? kDim / 4 : 0);
  /* Spare registers hold a lane's addresses, and any that are left hold statistics that are read
   * while a product runs. Both would otherwise be found while the tensor cores wait. */
  static constexpr bool kHasSpare = !kHasShaping<kTier> && !kHasDropout<kTier>;
  static constexpr bool kReadsEarly = kHasSpare && (kIsFitted || kHeld == 0);
  static constexpr int kEarlyColumns = kRows == IG_SLAB ? 16 : 4; /* as many as fit */
  using Statistic = ColumnStatistic<kRows / 2, kReadsEarly ? kEarlyColumns : 0>;
  using ScoreTile = Tile<IG_KEY_TILE, kRows>;
  using Scores = float[kRows / 2];
  using QueryGradient = float[kTileValues];

 public:
  IG_DEVICE Consumer(const ig_sm90_backward_params &params, Memory &shared, int warp)
      : params_(params),
        shared_(shared),
        warp_(warp),
        ping_pong_{warp / kWarpgroupWarps},
        epilogue_(shared.slots, shared.signals, warp) {}

  IG_DEVICE void run() {
    ptx::wait_previous_kernel();
    has_large_rows_ = ptx::uniform(has_large_rows(params_.stats) ? 1 : 0) != 0;
    for (;; item_.advance()) {
      shared_.item_pipeline.wait_full(item_);
      const int steps = ptx::uniform(item().steps);
      if (steps < 0) return;
      fill(dk_, 0);
      fill(dv_, 0);
      if (steps > 0) {
        first_step();
        IG_NO_UNROLL for (int step = 1; step < steps; step++) next_step(step);
        last_step(steps);
      }
      ptx::sync_warp();
      shared_.item_pipeline.release(item_.stage);
      epilogue_.send_slabs(dv_, params_.accumulators[IG_DV]);
      epilogue_.send_slabs(dk_, params_.accumulators[IG_DK]);
    }
  }

 private:
  IG_DEVICE const Item &item() const { return shared_.items[item_.stage]; }
  IG_DEVICE bool leads() const { return ping_pong_.consumer == 0; }
  IG_DEVICE int dq_slab() const { return Memory::dq_slab(ping_pong_.consumer); }
  /* Consumer 0's dQ lags one more step, so it has none in step 1. */
  IG_DEVICE bool has_dq(int step) const { return step + ping_pong_.consumer > 1; }

  IG_DEVICE PipelineState<kQueryStages> next_queries() const {
    PipelineState<kQueryStages> next = q_;
    next.advance();
    return next;
  }

  IG_DEVICE void find_unmasked_steps() {
    const Item &work = item();
    const int first_key = work.key_tile * IG_KEY_TILE + ping_pong_.consumer * kWarpgroupRows;
    const Span unmasked = Mask::of(params_.geometry, work.sequence)
                              .unmasked_query_tiles(first_key, kWarpgroupRows, kRows);
    const Span tiles = work.query_tiles;
    const auto steps_from = [&](int tile) {
      return ptx::uniform((tiles.end - clamp(tile, tiles.begin, tiles.end)) * work.part.heads);
    };
    unmasked_steps_ = {steps_from(unmasked.end), steps_from(unmasked.begin)};
  }

  IG_DEVICE bool is_unmasked(int step) const {
    if constexpr (!kHasTable<kTier>) return unmasked_steps_.holds(step);
    return ptx::uniform(step_terms().is_masked[ping_pong_.consumer] ? 1 : 0) == 0;
  }

  IG_DEVICE void first_step() {
    if constexpr (!kHasTable<kTier>) find_unmasked_steps();
    Scores scores;
    Scores d_weights;
    shared_.k_pipeline.wait_full(keys_);
    shared_.v_pipeline.wait_full(keys_);
    keys_.advance();
    if constexpr (kHeld > 0) shared_.v.read(warp_ * IG_WARP_ROWS, values_);
    if (!leads()) ping_pong_.wait();
    shared_.q_pipeline.wait_full(q_);
    start_scores(scores, q_);
    start_d_weights(d_weights);
    ping_pong_.pass();
    take_gradients(scores, d_weights, statistic(&ig_row_stats::lse), 0);
  }

  /* Starts dQ, dV and dK of the step before, and then the scores of this one. The order of the
   * waits keeps the tensor cores busy within 192 registers of operands and accumulators. */
  IG_DEVICE void next_step(int step) {
    QueryGradient dq;
    ping_pong_.wait();
    start_dq(dq, step + ping_pong_.consumer);
    /* These waits cost nothing here, where the next product could not start yet. */
    const SlotContents contents = has_dq(step) ? epilogue_.open() : SlotContents::split;
    shared_.q_pipeline.wait_full(next_queries());
    start_dv_dk(step - 1);
    finish_product<2>(dq);
    if (has_dq(step)) epilogue_.write(contents, dq, dq_slab(), params_.accumulators[IG_DQ]);

    /* The scores fit only in the registers that dQ has just left, and ptxas would not see that.
     * Starting them as a copy of dQ shows it; the product overwrites them. */
    if constexpr (kRows == IG_SLAB) {
      next_scores(dq, step);
    } else {
      Scores scores = {};
      IG_UNROLL for (int i = 0; i < kTileValues; i++) scores[i] = dq[i];
      next_scores(scores, step);
    }
  }

  IG_DEVICE void next_scores(Scores &scores, int step) {
    start_scores(scores, next_queries());
    ping_pong_.pass();
    finish_dv_dk<1>();
    Scores d_weights;
    start_d_weights(d_weights);
    const Statistic lses = statistic(&ig_row_stats::lse);
    if (has_dq(step)) epilogue_.close();
    take_gradients(scores, d_weights, lses, step);
  }

  /* The producer cannot load the next item's K until both halves of the last dQ are done, so they
   * start as early as they can. */
  IG_DEVICE void last_step(int steps) {
    shared_.v_pipeline.release(0);
    QueryGradient dq;
    ping_pong_.wait();
    start_dq(dq, steps + ping_pong_.consumer);
    if (!leads()) ping_pong_.pass();
    start_dv_dk(steps - 1);
    if (leads()) ping_pong_.pass();
    finish_product<2>(dq);
    if (!leads()) shared_.k_pipeline.release(0);
    if (has_dq(steps)) epilogue_.send(dq, dq_slab(), params_.accumulators[IG_DQ]);
    finish_dv_dk<0>();
    if (!leads()) return;
    ping_pong_.wait();
    start_dq(dq, steps + 1);
    finish_product<0>(dq);
    shared_.k_pipeline.release(0);
    epilogue_.send(dq, dq_slab(), params_.accumulators[IG_DQ]);
  }

  template <int kColumns>
  IG_DEVICE auto own_keys(const Tile<IG_KEY_TILE, kColumns> &tile) const {
    return operand<Major::k>(tile, 0, ping_pong_.consumer * kWarpgroupRows);
  }

  IG_DEVICE void start_scores(Scores &scores, PipelineState<kQueryStages> place) {
    start_product<Element, kDim>(scores, own_keys(shared_.k),
                                 operand<Major::k>(shared_.q[place.stage]));
  }

  IG_DEVICE void start_d_weights(Scores &d_weights) {
    shared_.d_o_pipeline.wait_full(d_o_);
    const auto d_o = operand<Major::k>(shared_.d_o[d_o_.stage]);
    if constexpr (kHeld > 0) {
      start_product<Element, kDim>(d_weights, values_, own_keys(shared_.v), d_o);
    } else {
      start_product<Element, kDim>(d_weights, own_keys(shared_.v), d_o);
    }
  }

  /* `step & 1` picks the buffer of dS. Callers add the consumer's index, so in step n consumer 0
   * reads dS(n-2) and consumer 1 reads dS(n-1). In step 1 consumer 0 thus multiplies stale data,
   * and drops the result: ptxas would serialise the products round a branch. */
  IG_DEVICE void start_dq(QueryGradient &dq, int step) {
    start_product<Element, IG_KEY_TILE>(
        dq,
        operand<Major::mn>(shared_.d_scores[step & 1], Memory::dq_row_block(ping_pong_.consumer)),
        operand<Major::mn>(shared_.k, dq_slab()));
  }

  IG_DEVICE void start_dv_dk(int step) {
    start_product<Element>(dv_, weights_, operand<Major::mn>(shared_.d_o[d_o_.stage]), true);
    const auto queries = operand<Major::mn>(shared_.q[q_.stage]);
    if constexpr (kHasShaping<kTier>) { /* no registers are left to keep dS */
      start_product<Element, kRows>(dk_, own_keys(shared_.d_scores[step & 1]), queries, true);
    } else {
      start_product<Element>(dk_, d_scores_, queries, true);
    }
  }

  template <int kLater>
  IG_DEVICE void finish_dv_dk() {
    finish_product<kLater + 1>(dv_);
    shared_.d_o_pipeline.release(d_o_.stage);
    d_o_.advance();
    finish_product<kLater>(dk_);
    shared_.q_pipeline.release(q_.stage);
    q_.advance();
  }

  IG_DEVICE int first_key() const { return item().key_tile * IG_KEY_TILE + warp_ * IG_WARP_ROWS; }
  IG_DEVICE const StepTerms &step_terms() const { return shared_.steps[d_o_.parity][d_o_.stage]; }
  IG_DEVICE bool drops() const {
    return kHasDropout<kTier> && params_.terms.dropout.threshold != 0;
  }

  IG_DEVICE Statistic statistic(float (ig_row_stats::*which)[2]) const {
    return {shared_.stats[d_o_.stage], which, lane_index()};
  }

  /* Turns scores into P and dP into dS, and leaves both where the next products want them. */
  IG_DEVICE void take_gradients(Scores &scores, Scores &d_weights, const Statistic &lses,
                                int step) {
    uint32_t kept[2] = {UINT32_MAX, UINT32_MAX};
    if (drops()) {
      KeepBits<kRows, true>::draw(params_.terms, step_terms().head.stream, step_terms().first_query,
                                  first_key(), kept);
    }
    if constexpr (kHasShaping<kTier>) {
      take_shaped_gradients(scores, d_weights, step, kept);
    } else {
      take_plain_gradients(scores, d_weights, lses, step, kept);
    }
    ptx::fence_async_shared();
  }

  IG_DEVICE void take_plain_gradients(Scores &scores, Scores &d_weights, const Statistic &lses,
                                      int step, const uint32_t (&kept)[2]) {
    const bool unmasked = is_unmasked(step); /* found while the products run */
    finish_product<1>(scores);
    lower_large(scores);
    lses.visit([&](int i, float lse) {
      scores[i] = ptx::exp2(ptx::fma(scores[i], params_.terms.scale_log2, -lse));
    });
    const Statistic deltas = statistic(&ig_row_stats::delta);
    if (!unmasked) apply_mask(scores);
    finish_product<0>(d_weights);
    deltas.visit([&](int i, float delta) {
      if constexpr (!kHasDropout<kTier>) {
        d_weights[i] = scores[i] * (d_weights[i] - delta);
      } else {
        const float dropped = -scores[i] * delta;
        if (!has_bit(kept, i)) scores[i] = 0;
        d_weights[i] =
            ptx::fma(scores[i] * params_.terms.dropout.keep_scale, d_weights[i], dropped);
      }
    });
    round_d_scores(d_weights, step);
    weights_.template round<Element>(scores);
  }

  /* The softcap's slope goes into dP first, since no registers are left to keep it. */
  IG_DEVICE void take_shaped_gradients(Scores &scores, Scores &d_weights, int step,
                                       const uint32_t (&kept)[2]) {
    constexpr bool kFull = kTier == IG_TIER_full;
    const ig_score_terms &terms = params_.terms;
    finish_product<1>(scores);
    if (kFull && terms.softcap != 0) take_tanh(scores, terms.scale);
    if (!kFull && terms.softcap != 0) cap_scores(scores, largest_size(scores), terms.cubic);
    finish_product<0>(d_weights);
    if (drops()) hide(d_weights, kept, 0);
    with_column_stats(shared_.stats[d_o_.stage], &ig_row_stats::delta, lane_index(),
                      [&](int i, float delta) {
                        d_weights[i] = ptx::fma(d_weights[i], terms.dropout.keep_scale, -delta);
                      });
    if (terms.softcap != 0) {
      const float to_tanh = kFull ? 1 : ptx::reciprocal(terms.cubic.gain);
      IG_UNROLL for (int i = 0; i < kRows / 2; i++) {
        const float tanh = scores[i] * to_tanh;
        d_weights[i] *= ptx::fma(-tanh, tanh, 1);
      }
    }
    const ScorePlace<true> place(params_.geometry, item().sequence, step_terms().first_query,
                                 first_key());
    if constexpr (kFull) {
      place.make_logits<Element>(scores, terms, step_terms().head);
    } else if (terms.alibi.ndim != 0) {
      place.add_alibi(scores, terms, step_terms().head.slope);
    }
    lower_large(scores);
    /* ptxas would load LSE early, beside D, and spill it. An opaque index keeps the load here. */
    const auto lane = static_cast<int>(ptx::opaque(lane_index()));
    with_column_stats(shared_.stats[d_o_.stage], &ig_row_stats::lse, lane, [&](int i, float lse) {
      scores[i] = ptx::exp2(kFull ? (scores[i] - lse) * kLog2E
                                  : ptx::fma(scores[i], terms.scale_log2, -lse));
    });
    if (!is_unmasked(step)) apply_mask(scores);
    IG_UNROLL for (int i = 0; i < kRows / 2; i++) d_weights[i] *= scores[i];
    round_d_scores(d_weights, step);
    if (drops()) hide(scores, kept, 0);
    weights_.template round<Element>(scores);
  }

  /* Looking for large rows' marks at every step would cost every call shared memory's bandwidth, so
   * OGradDotO's flags decide. */
  IG_DEVICE void lower_large(Scores &scores) const {
    if (!has_large_rows_) return;
    lower_large_columns<kTier == IG_TIER_full>(scores, shared_.stats[d_o_.stage],
                                               step_terms().large, params_.terms);
  }

  IG_DEVICE void round_d_scores(const Scores &d_scores, int step) {
    d_scores_.template round<Element>(d_scores);
    shared_.d_scores[step & 1].write(kHasSpare ? d_scores_place_ : find_d_scores_place(),
                                     d_scores_);
  }

  IG_DEVICE typename ScoreTile::Place find_d_scores_place() const {
    return ScoreTile::place_of(warp_ * IG_WARP_ROWS);
  }

  IG_DEVICE void apply_mask(Scores &weights) const {
    const Mask mask = Mask::of(params_.geometry, item().sequence);
    const int lane = lane_index();
    uint32_t visible[2];
    const StepTerms &step = step_terms();
    const auto is_partial = [&] { return kHasTable<kTier> && step.is_partial; };
    find_visible<true, kRows>(visible, mask, params_.terms, step.head, is_partial, lane,
                              first_key(), step.first_query);
    hide(weights, visible, 0);
  }

  const ig_sm90_backward_params &params_;
  Memory &shared_;
  const int warp_; /* among the consumers' warps */
  const PingPong<kConsumers> ping_pong_;
  Epilogue<Element, kDim, kHasSpare> epilogue_;
  const typename ScoreTile::Place d_scores_place_ = find_d_scores_place();
  PipelineState<kItems> item_;
  PipelineState<1> keys_;
  PipelineState<kQueryStages> q_;
  PipelineState<kGradStages> d_o_;
  Span unmasked_steps_;
  bool has_large_rows_;
  Packed<kRows> weights_, d_scores_;
  Packed<(kHeld > 0 ? kHeld : kDim)> values_; /* only with kHeld */
  float dk_[kDim / 2], dv_[kDim / 2];
};

}  // namespace ig::backward

#endif
