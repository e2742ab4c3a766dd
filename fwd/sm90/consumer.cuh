/* The sm90 forward's consumer: a warpgroup that holds 64 queries, their online softmax and their
 * accumulator of O. */
#ifndef IG_FWD_SM90_CONSUMER_CUH
#define IG_FWD_SM90_CONSUMER_CUH

#include "core/attention/softcap.cuh"
#include "core/attention/visibility.cuh"
#include "fwd/common/statistics.cuh"
#include "fwd/sm90/shared.cuh"

namespace ig::forward {

template <typename Element, int kDim, int kRows, ig_tier kTier>
class Consumer {
  using Memory = Shared<kDim, kRows>;
  using Scores = float[IG_KEY_TILE / 2];
  static constexpr bool kFull = kTier == IG_TIER_full;
  using Softmax = OnlineSoftmax<kFull>;

 public:
  IG_DEVICE Consumer(const ig_sm90_forward_params &params, Memory &shared, int warp)
      : params_(params), shared_(shared), warp_(warp), ping_pong_{warp / kWarpgroupWarps} {}

  IG_DEVICE void run() {
    if constexpr (ptx::kAccumulatorMustBeSet) fill(accumulator_, 0);
    if (!receive()) return;
    if (ping_pong_.consumer == Memory::kConsumers - 1) ping_pong_.pass();
    first_step();
    while (true) {
      IG_NO_UNROLL for (int step = 1; step < steps_; step++) next_step(step);
      const Item &done = item();
      const bool summed = steps_ > 1;
      q_.advance();
      received_++;
      if (!receive()) return last_step(done, summed);
      step_across(done, summed);
    }
  }

 private:
  IG_DEVICE const Item &item() const { return shared_.items[received_ % Memory::kItems]; }

  IG_DEVICE bool receive() {
    shared_.q_pipeline.wait_full(q_);
    const Item &work = item();
    steps_ = ptx::uniform(work.steps);
    if (steps_ == 0) return false;
    const Span unmasked =
        Mask::of(params_.geometry, work.sequence)
            .unmasked_key_tiles(work.first_row + ping_pong_.consumer * kWarpgroupRows,
                                kWarpgroupRows);
    const Span band = work.tiles.in_band.band;
    const Span steps = {band.end - unmasked.end, band.end - greater(unmasked.begin, band.begin)};
    unmasked_ = {ptx::uniform(kHasBlocks<kTier> ? unmasked.begin : steps.begin),
                 ptx::uniform(kHasBlocks<kTier> ? unmasked.end : steps.end)};
    /* apply_mask negates the scores for a negative scale, so every step then counts as masked. */
    if (negates()) unmasked_.end = 0;
    return true;
  }

  IG_DEVICE void first_step() {
    Scores scores;
    wait_for_keys();
    start_scores(scores);
    find_kept(0);
    finish_product<0>(scores);
    start_softmax(scores);
    round_weights(scores);
  }

  IG_DEVICE void next_step(int step) {
    Scores scores;
    start_both(scores, step, step > 1);
    const typename Softmax::Rescale rescale = add_scores(scores, step);
    finish_output();
    round_weights(scores);
    if (rescale.needed) {
      IG_UNROLL for (int i = 0; i < kDim / 2; i++) accumulator_[i] *= rescale.factor[half_of(i)];
    }
  }

  /* Adds a tile to the online softmax. Without shaping it guesses that no row's shift moves, and
   * keeps K until it knows, since a wrong guess multiplies again. Under a bias or ALiBi that guess
   * would often fail, so those tiers take each tile's maximum. */
  IG_DEVICE typename Softmax::Rescale add_scores(Scores &scores, int step) {
    if constexpr (kHasShaping<kTier>) {
      release_keys(step);
      const float size = size_to_cap(scores);
      if (caps() && is_unmasked(step) && add_capped(scores, size)) return {false, {1, 1}};
      shape_scores(scores, step, size);
      if (!is_unmasked(step)) apply_mask(scores, step);
      const auto rescale = softmax_.add(scores, params_.terms);
      keep_softmax_ahead();
      return rescale;
    } else {
      const bool unmasked = is_unmasked(step);
      const auto rescale = softmax_.add_guessing(scores, params_.terms, unmasked, [&](bool again) {
        if (again) {
          multiply_in_warp<Element>(scores, shared_.q[q_.stage][ping_pong_.consumer],
                                    warp_ % kWarpgroupWarps * IG_WARP_ROWS, shared_.k[k_.stage]);
        }
        return unmasked ? Skipped{} : apply_mask(scores, step);
      });
      release_keys(step);
      return rescale;
    }
  }

  /* Where the scores are small, the cap's arithmetic can run between the exponentials. */
  IG_DEVICE bool add_capped(Scores &scores, float size) {
    const ig_tanh_cubic &cubic = params_.terms.cubic;
    const float bound = cap_small_score(size, cubic) * 1.001F; /* rounding may reorder scores */
    if (ptx::any(size > cubic.limit || softmax_.is_moved_by(bound, params_.terms))) return false;
    IG_UNROLL for (float &score : scores) score = cap_small_score(score, cubic);
    softmax_.add_bounded(scores, params_.terms);
    keep_softmax_ahead();
    return true;
  }

  /* The first step of an item. It overlaps the last P V and the epilogue of the item before. */
  IG_DEVICE void step_across(const Item &done, bool summed) {
    Scores scores;
    const Softmax former = softmax_;
    start_both(scores, 0, summed);
    start_softmax(scores);
    const RowTotals totals = totals_of(former, done);
    keep_softmax_ahead();
    finish_output();
    round_weights(scores);
    epilogue(done, totals);
  }

  IG_DEVICE void last_step(const Item &done, bool summed) {
    ping_pong_.wait();
    start_output(summed);
    if (ping_pong_.consumer != Memory::kConsumers - 1) ping_pong_.pass();
    const RowTotals totals = totals_of(softmax_, done);
    finish_output();
    epilogue(done, totals);
    if (ptx::elect_one()) ptx::bulk_wait_read();
  }

  IG_DEVICE RowTotals totals_of(const Softmax &softmax, const Item &done) const {
    RowTotals totals = softmax.totals();
    if (params_.sink.ndim != 0) totals.add_sink(done.sink);
    return totals;
  }

  IG_DEVICE bool negates() const { return !kHasShaping<kTier> && params_.terms.scale_log2 < 0; }
  IG_DEVICE bool caps() const { return kTier == IG_TIER_shaped && params_.terms.cubic.gain != 0; }
  IG_DEVICE bool drops() const {
    return kHasDropout<kTier> && params_.terms.dropout.threshold != 0;
  }
  IG_DEVICE int first_row(const Item &work) const { return work.first_row + warp_ * IG_WARP_ROWS; }

  IG_DEVICE int key_tile(int step) const {
    return kHasBlocks<kTier> ? step_tile_->key_tile : item().key_tile(step);
  }

  IG_DEVICE void wait_for_keys() {
    shared_.k_pipeline.wait_full(k_);
    if constexpr (kHasBlocks<kTier>) step_tile_ = &shared_.step_tiles[k_.parity][k_.stage];
  }

  /* Dropout's mask needs no scores, so it is made while the products run. */
  IG_DEVICE void find_kept(int step) {
    if (!drops()) return;
    const Item &work = item();
    KeepBits<IG_KEY_TILE, false>::draw(params_.terms, work.terms.stream, first_row(work),
                                       key_tile(step) * IG_KEY_TILE, kept_);
  }

  IG_DEVICE void round_weights(Scores &weights) {
    if (drops()) hide(weights, kept_, 0);
    weights_.template round<Element>(weights);
  }

  IG_DEVICE void start_scores(Scores &scores) {
    start_product<Element, kDim>(scores,
                                 operand<Major::k>(shared_.q[q_.stage][ping_pong_.consumer]),
                                 operand<Major::k>(shared_.k[k_.stage]));
  }

  IG_DEVICE void start_output(bool add) {
    shared_.v_pipeline.wait_full(v_);
    start_product<Element>(accumulator_, weights_, operand<Major::mn>(shared_.v[v_.stage]), add);
  }

  /* Returns with the scores ready and P V still running. */
  IG_DEVICE void start_both(Scores &scores, int step, bool add) {
    wait_for_keys();
    ping_pong_.wait();
    start_scores(scores);
    start_output(add);
    ping_pong_.pass();
    find_kept(step);
    finish_product<1>(scores);
  }

  /* ptxas moves a wgmma wait to the top of its basic block, ahead of the arithmetic that should
   * overlap the product. This wait passes at once, and its loop ends the block. */
  IG_DEVICE void keep_softmax_ahead() { shared_.v_pipeline.wait_full(v_); }

  IG_DEVICE void finish_output() {
    finish_product<0>(accumulator_);
    shared_.v_pipeline.release(v_.stage);
    v_.advance();
  }

  IG_DEVICE ScorePlace<false> place_of(int step) const {
    const Item &work = item();
    return {params_.geometry, work.sequence, first_row(work), key_tile(step) * IG_KEY_TILE};
  }

  IG_DEVICE void release_keys(int step) {
    shared_.k_pipeline.release(k_.stage);
    k_.advance();
    if (step == steps_ - 1) shared_.q_pipeline.release(q_.stage);
  }

  IG_DEVICE void start_softmax(Scores &scores) {
    release_keys(0);
    shape_scores(scores, 0, size_to_cap(scores));
    softmax_.start(scores, params_.terms, is_unmasked(0) ? Skipped{} : apply_mask(scores, 0));
  }

  IG_DEVICE float size_to_cap(const Scores &scores) const {
    return caps() ? largest_size(scores) : 0;
  }

  IG_DEVICE void shape_scores(Scores &scores, int step, float size) const {
    if constexpr (kFull) {
      if (params_.terms.softcap != 0) take_tanh(scores, params_.terms.scale);
      place_of(step).template make_logits<Element>(scores, params_.terms, item().terms);
    } else if constexpr (kTier == IG_TIER_shaped) {
      /* These two exclude each other, but after an `else` ptxas would give the results registers of
       * their own. */
      if (caps()) cap_scores(scores, size, params_.terms.cubic);
      if (params_.terms.alibi.ndim != 0) {
        place_of(step).add_alibi(scores, params_.terms, item().terms.slope);
      }
    }
  }

  IG_DEVICE bool is_unmasked(int step) const {
    if constexpr (!kHasBlocks<kTier>) return unmasked_.holds(step);
    const StepTile step_tile = *step_tile_;
    return ptx::uniform(step_tile.is_partial == 0 && unmasked_.holds(step_tile.key_tile) ? 1 : 0) !=
           0;
  }

  IG_DEVICE Skipped apply_mask(Scores &scores, int step) const {
    if (negates()) {
      IG_UNROLL for (int i = 0; i < IG_KEY_TILE / 2; i++) scores[i] = -scores[i];
    }
    const Item &work = item();
    const Mask mask = Mask::of(params_.geometry, work.sequence);
    const int first_key = key_tile(step) * IG_KEY_TILE;
    const int lane = lane_index();
    uint32_t visible[2];
    const auto is_partial = [&] { return kHasBlocks<kTier> && step_tile_->is_partial != 0; };
    find_visible<false, IG_KEY_TILE>(visible, mask, params_.terms, work.terms, is_partial, lane,
                                     first_row(work), first_key);
    if constexpr (!kHasShaping<kTier>) return hide_by_halves(scores, visible);
    hide(scores, visible, -kInfinity);
    return {};
  }

  IG_DEVICE void epilogue(const Item &done, RowTotals totals) {
    const ig_forward_outputs &outputs = params_.outputs;
    const Rows rows = done.sequence.q;
    const int row = first_row(done);
    if (ptx::uniform(row >= 0 && row < rows.count ? 1 : 0) == 0) return;
    if constexpr (kHasDropout<kTier>) {
      IG_UNROLL for (float &inverse : totals.inverse) inverse *= params_.terms.dropout.keep_scale;
    }
    float scaled[kDim / 2];
    IG_UNROLL for (int i = 0; i < kDim / 2; i++) {
      scaled[i] = accumulator_[i] * totals.inverse[half_of(i)];
    }
    if (done.sequence.k.count == 0) fill(scaled, 0);
    if (outputs.o.dtype == IG_F32) {
      store_f32(scaled, rows, done.head, row);
    } else {
      store_rounded(scaled, rows.corner(params_.geometry.max_q, done.head, row));
    }
    const Lse(&lse)[2] = totals.lse;
    store_statistic(outputs.lse, rows, done.head, row, {lse[0].high, lse[1].high});
    if (outputs.lse_low.ndim != 0) {
      store_statistic(outputs.lse_low, rows, done.head, row, {lse[0].low, lse[1].low});
    }
    if constexpr (kFull) store_statistic(outputs.max_logit, rows, done.head, row, totals.max_logit);
    ptx::sync_warp();
  }

  /* The host has staged an O with an odd dim, so the last pair reaches only into padding. */
  IG_DEVICE void store_f32(const float (&values)[kDim / 2], const Rows &rows, int head,
                           int first) const {
    const ig_tensor &o = params_.outputs.o;
    const int lane = lane_index();
    const int column = lane % 4 * 2;
    const int columns = static_cast<int>(o.shape[IG_AXIS_DIM]) - column;
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int row = first + row_in_warp(lane, half);
      if (row >= rows.count || columns <= 0) continue;
      store_f32_row(static_cast<float *>(o.data) + row_offset(o, rows, head, row) + column, columns,
                    half, values);
    }
  }

  /* Each warp stages and stores its own rows, so it waits for no other. */
  IG_DEVICE void store_rounded(const float (&values)[kDim / 2], BoxCorner corner) {
    Packed<kDim> rounded;
    rounded.template round<Element>(values);
    if (ptx::elect_one()) ptx::bulk_wait_read();
    ptx::sync_warp();
    shared_.o[warp_].write(0, rounded);
    ptx::fence_async_shared();
    ptx::sync_warp();
    if (ptx::elect_one()) {
      shared_.o[warp_].store(params_.o, corner);
      ptx::bulk_commit();
    }
  }

  const ig_sm90_forward_params &params_;
  Memory &shared_;
  const int warp_; /* among the consumers' warps */
  const PingPong<Memory::kConsumers> ping_pong_;
  PipelineState<2> q_;
  PipelineState<Memory::kStages> k_, v_;
  uint32_t received_ = 0;
  int steps_;
  /* The steps that the band leaves unmasked. In a tier with blocks these are key tiles instead. */
  Span unmasked_;
  const StepTile *step_tile_;
  Softmax softmax_;
  uint32_t kept_[2];
  Packed<IG_KEY_TILE> weights_;
  float accumulator_[kDim / 2];
};

}  // namespace ig::forward

#endif
