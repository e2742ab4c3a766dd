/* A consumer of the fitted wide backward: a warpgroup that owns 64 rows, and sums their gradient.
 */
#ifndef IG_BWD_SM90_WIDE_FITTED_CONSUMER_CUH
#define IG_BWD_SM90_WIDE_FITTED_CONSUMER_CUH

#include "bwd/sm90_wide/fitted_shared.cuh"
#include "bwd/sm90_wide/part_sums.cuh"
#include "core/sm90_wide/epilogue.cuh"

namespace ig::wide::fitted {

/* What a consumer keeps from item to item. */
template <typename Memory>
struct ConsumerState {
  PingPong<kConsumers> ping_pong;
  bool has_large_rows;
  PipelineState<Memory::kRuns> run;
  PipelineState<1> own;
  uint32_t steps = 0;

  IG_DEVICE PipelineState<Memory::kRuns> take_run() {
    const auto place = run;
    run.advance();
    return place;
  }
};

/* A consumer takes a turn of the ping-pong for each step, in which it starts the sum of the step
 * before and this one's dot products. One more turn ends the item. */
template <typename Element, typename Memory, int kJob>
class ItemConsumer {
  static constexpr bool kOwnsKeys = kJob != kDq;
  static constexpr bool kDotsValues = kJob != kDv;
  static constexpr bool kSumsBoth = Memory::kIsNarrow && kJob == kDk;
  /* As in the sm90 family, dQ is then a sum of splits of IG_KEY_TILE keys. */
  static constexpr bool kSumsSplits = Memory::kIsNarrow && kJob == kDq;
  static constexpr int kSummed = kJob == kDv ? IG_VALUE_OPERAND : IG_SCORE_OPERAND;
  static constexpr int kSums = Memory::kColumns[kSummed] / 2; /* in a lane */
  /* The exponentials then overlap dP. With three runs, the operand of S would come too late. */
  static constexpr bool kScoresFirst = !kDotsValues || Memory::kRuns > 3;
  /* Reading the own rows at each step would take all of shared memory's bandwidth. So their first
   * slabs are held in the registers that sums, dot products and weights leave, of thirteen slabs'
   * worth. */
  static constexpr int kOwnSlabs =
      kDotsValues ? Memory::kOwnSlabs : Memory::kSlabs[IG_SCORE_OPERAND];
  static constexpr int kSpareSlabs =
      13 - (Memory::kIsNarrow ? 2 : 1) * kSums / 16 - (kDotsValues ? 4 : 2) - 1;
  static constexpr int kHeldSlabs = kSpareSlabs < kOwnSlabs ? kSpareSlabs : kOwnSlabs;

  using Place = PipelineState<Memory::kRuns>;
  using Sums = float[kSums];
  struct Shape {
    static constexpr int kStep = IG_WIDE_ROWS, kFragments = 1;
    using Scores = Dots[1];
    static IG_DEVICE int fragment_row(int /*fragment*/) { return 0; }
  };

 public:
  IG_DEVICE ItemConsumer(const ig_wide_backward_params &params, Memory &shared, const Item &item,
                         ConsumerState<Memory> &state)
      : params_(params), inputs_(params.wide.inputs), shared_(shared), item_(item), state_(state) {}

  IG_DEVICE void run() {
    if (ptx::any(item_.has_work(consumer()))) {
      run_steps(ptx::uniform(item_.steps));
    } else if (ptx::uniform(item_.steps) > 0) {
      sit_out(ptx::uniform(item_.steps));
    }
    if constexpr (kSumsSplits) return store(kDq, other_sums_);
    if constexpr (kSumsBoth) store(kDv, other_sums_);
    store(kJob, sums_);
  }

 private:
  IG_DEVICE int consumer() const { return state_.ping_pong.consumer; }
  static IG_DEVICE int warp_row() { return warp_index() % kWarpgroupWarps * IG_WARP_ROWS; }
  IG_DEVICE int first_row() const {
    return item_.first_row + consumer() * IG_WIDE_ROWS + warp_row();
  }

  IG_DEVICE void sit_out(int steps) {
    IG_NO_UNROLL for (int step = 0; step <= steps; step++) {
      state_.ping_pong.wait();
      state_.ping_pong.pass();
      IG_NO_UNROLL for (int i = 0; i < IG_OPERANDS && step < steps; i++) {
        const Place place = state_.take_run();
        shared_.run_pipeline.wait_full(place);
        ptx::sync_warp();
        shared_.run_pipeline.release(place.stage);
      }
    }
    state_.steps += steps;
  }

  IG_DEVICE void run_steps(int steps) {
    if constexpr (!kOwnsKeys) {
      row_stats_ = {params_.stats, inputs_.geometry, item_.sequence, item_.part.first_head,
                    first_row()};
    }
    const BandTiles tiles = {
        ptx::uniform(item_.tiles.sinks),
        {ptx::uniform(item_.tiles.band.begin), ptx::uniform(item_.tiles.band.end)}};
    unmasked_ = {ptx::uniform(item_.unmasked[consumer()].begin),
                 ptx::uniform(item_.unmasked[consumer()].end)};
    take_own_rows();
    tile_ = tiles.at(0);
    take_step<false>(steps == 1);
    IG_NO_UNROLL for (int left = steps - 1; left > 0; left--) {
      tile_++;
      if (tile_ == (kOwnsKeys ? tiles.band.end : tiles.sinks)) tile_ = tiles.band.begin;
      take_step<true>(left == 1);
    }
    state_.ping_pong.wait();
    start_sums(tile_);
    state_.ping_pong.pass();
    finish_sums<0>();
    if constexpr (kSumsSplits) add_split();
  }

  IG_DEVICE void take_own_rows() {
    shared_.own_pipelines[consumer()].wait_full(state_.own);
    state_.own.advance();
    IG_UNROLL for (int slab = 0; slab < kHeldSlabs; slab++) shared_.own[consumer()][slab].read(
        warp_row(), held_[slab]);
    if constexpr (kHeldSlabs == kOwnSlabs) release_own_rows();
  }

  IG_DEVICE void release_own_rows() const {
    ptx::sync_warp();
    shared_.own_pipelines[consumer()].release(0);
  }

  template <bool kFollows>
  IG_DEVICE void take_step(bool is_last) {
    Dots scores[1];
    Dots d_weights;
    state_.ping_pong.wait();
    if constexpr (kFollows) start_sums(tile_ - 1);
    const Place first = state_.take_run();
    const Place second = state_.take_run();
    if constexpr (!kDotsValues) {
      start_dots<IG_SCORE_OPERAND>(scores[0], first);
      state_.ping_pong.pass();
      if constexpr (kFollows) finish_sums<1>();
    } else {
      start_dots<kScoresFirst ? IG_SCORE_OPERAND : IG_VALUE_OPERAND>(
          kScoresFirst ? scores[0] : d_weights, kScoresFirst ? second : first);
      if constexpr (kFollows) finish_sums<1>();
      start_dots<kScoresFirst ? IG_VALUE_OPERAND : IG_SCORE_OPERAND>(
          kScoresFirst ? d_weights : scores[0], kScoresFirst ? first : second);
      state_.ping_pong.pass();
    }
    summed_ = second;
    other_stage_ = first.stage;
    if (kSumsSplits && kFollows && tile_ % 2 == 0) add_split();
    if constexpr (!kScoresFirst) finish_dots<1>(d_weights);
    take_weights(scores);
    if constexpr (kDotsValues) {
      take_d_scores(scores[0], d_weights);
    } else {
      if (!unmasked_.holds(tile_)) apply_mask(scores[0]);
      weights_.template round<Element>(scores[0]);
    }
    if (kHeldSlabs < kOwnSlabs && is_last) release_own_rows();
    state_.steps++;
  }

  template <ig_operand kOperand>
  IG_DEVICE void start_dots(Dots &dots, Place place) {
    constexpr int kFirst = kOperand == IG_VALUE_OPERAND ? Memory::kSlabs[IG_SCORE_OPERAND] : 0;
    constexpr int kTerms = Memory::kColumns[kOperand];
    const auto a = operand<Major::k>(shared_.own[consumer()][kFirst]);
    const auto b = operand<Major::k>(shared_.runs[place.stage]);
    shared_.run_pipeline.wait_full(place);
    ptx::wgmma_fence();
    IG_UNROLL for (int step = 0; step < kTerms / 16; step++) {
      const int slab = kFirst + step / 4;
      if (slab < kHeldSlabs) {
        ptx::wgmma<Element, Major::k>(dots, held_[slab].words[step % 4], b.at(step), step > 0);
      } else {
        ptx::wgmma<Element, Major::k, Major::k>(dots, a.at(step), b.at(step), step > 0);
      }
    }
    ptx::wgmma_commit();
  }

  /* For the product with the step's first run. */
  template <int kLater>
  IG_DEVICE void finish_dots(Dots &dots) const {
    finish_product<kLater>(dots);
    if constexpr (!kSumsBoth) shared_.run_pipeline.release(other_stage_);
  }

  IG_DEVICE void start_sums(int tile) {
    if constexpr (!kDotsValues) shared_.run_pipeline.wait_full(summed_);
    start_product<Element>(sums_, weights_, operand<Major::mn>(shared_.runs[summed_.stage]),
                           !kSumsSplits || tile % 2 != 0);
    if constexpr (kSumsBoth) {
      start_product<Element>(other_sums_, other_weights_,
                             operand<Major::mn>(shared_.runs[other_stage_]), true);
    }
  }

  template <int kLater>
  IG_DEVICE void finish_sums() {
    finish_product<kLater>(sums_);
    shared_.run_pipeline.release(summed_.stage);
    if constexpr (kSumsBoth) {
      ptx::pin(other_sums_);
      shared_.run_pipeline.release(other_stage_);
    }
  }

  IG_DEVICE void add_split() {
    IG_UNROLL for (int i = 0; i < kSums; i++) other_sums_[i] += sums_[i];
  }

  IG_DEVICE const auto &column_stats() const { return shared_.stats[state_.steps % kSteps]; }

  /* The LSE or D of each value. Shared memory answers slowly beside the products, so it is
   * asked before they are waited for. */
  template <bool kDelta>
  IG_DEVICE auto load_stats() const {
    struct Values {
      float at[IG_WIDE_ROWS / 2];
    } values;
    const auto keep = [&](int i, float value) { values.at[i] = value; };
    const auto load = [&](const auto &stats) {
      if constexpr (kDelta) {
        stats.with_delta(0, keep);
      } else {
        stats.with_lse(0, keep);
      }
    };
    if constexpr (kOwnsKeys) {
      load(column_stats());
    } else {
      load(row_stats_);
    }
    return values;
  }

  IG_DEVICE void take_weights(Dots (&scores)[1]) const {
    const auto lses = load_stats<false>();
    if constexpr (kDotsValues) {
      finish_product<kScoresFirst ? 1 : 0>(scores[0]);
    } else {
      finish_dots<0>(scores[0]);
    }
    if (state_.has_large_rows) {
      if constexpr (kOwnsKeys) {
        column_stats().template lower_large<false>(scores, inputs_.terms);
      } else {
        row_stats_.template lower_large<false>(scores, inputs_.terms);
      }
    }
    IG_UNROLL for (int i = 0; i < IG_WIDE_ROWS / 2; i++) {
      scores[0][i] = ptx::exp2(ptx::fma(scores[0][i], inputs_.terms.scale_log2, -lses.at[i]));
    }
  }

  IG_DEVICE void take_d_scores(Dots &weights, Dots &d_weights) {
    const auto deltas = load_stats<true>();
    if (!unmasked_.holds(tile_)) apply_mask(weights);
    if constexpr (kScoresFirst) finish_dots<0>(d_weights);
    IG_UNROLL for (int i = 0; i < IG_WIDE_ROWS / 2; i++) d_weights[i] =
        weights[i] * (d_weights[i] - deltas.at[i]);
    weights_.template round<Element>(d_weights);
    if constexpr (kSumsBoth) other_weights_.template round<Element>(weights);
  }

  IG_DEVICE void apply_mask(Dots &weights) const {
    const Mask mask = Mask::of(inputs_.geometry, item_.sequence);
    const int lane = lane_index();
    uint32_t visible[2];
    IG_UNROLL for (int half = 0; half < 2; half++) {
      visible[half] = columns_in_band<kOwnsKeys>(lane, mask, first_row() + row_in_warp(lane, half),
                                                 tile_ * IG_WIDE_ROWS);
    }
    hide(weights, visible, 0);
  }

  IG_DEVICE void store(int job, Sums &sums) const {
    constexpr ig_side kSide = kOwnsKeys ? IG_KEYS : IG_QUERIES;
    if (!kSumsSplits &&
        !add_parts<kSide>(params_, job, item_.sequence, item_.part, first_row(), 0, sums)) {
      return;
    }
    const HeadRow first = {item_.own_head(), first_row() + row_in_warp(lane_index(), 0)};
    Epilogue<kSums>(params_.wide.jobs[job].output, kOwnsKeys ? item_.sequence.k : item_.sequence.q,
                    {first, {first.head, first.row + row_in_warp(0, 1)}})
        .template store<Element>(sums, 0);
  }

  const ig_wide_backward_params &params_;
  const ig_attention_inputs &inputs_;
  Memory &shared_;
  const Item &item_;
  ConsumerState<Memory> &state_;
  Span unmasked_;
  int tile_;
  Place summed_;    /* the latest step's second run */
  int other_stage_; /* of its first */
  backward::RowStats<Shape> row_stats_;
  Packed<IG_SLAB> held_[kHeldSlabs > 0 ? kHeldSlabs : 1];
  /* The others are those of dV with kSumsBoth, and the earlier splits with kSumsSplits. */
  Packed<IG_WIDE_ROWS> weights_, other_weights_;
  Sums sums_ = {}, other_sums_ = {};
};

}  // namespace ig::wide::fitted
#endif
