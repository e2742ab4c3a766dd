/* The consumer of the sm90 forward by cells: a warpgroup that holds 64 rows of queries, and goes at
 * its own pace. A step takes the one or two cells that it sees of a tile, so a row has the bits
 * that whole tiles give it. */
#ifndef IG_FWD_SM90_CELL_CONSUMER_CUH
#define IG_FWD_SM90_CELL_CONSUMER_CUH

#include "core/attention/visibility.cuh"
#include "fwd/sm90/cell_walk.cuh"
#include "fwd/sm90/epilogue.cuh"

namespace ig::forward {

template <typename Element, int kDim>
class CellConsumer {
  using Memory = Shared<kDim, kDim, IG_CELL>;
  using Softmax = OnlineSoftmax<false, Memory::template kSlackBits<Element>>;
  using Rescale = typename Softmax::Rescale;
  using Epilogue = forward::Epilogue<Element, Memory, IG_TIER_sparse>;
  static constexpr int kValues = IG_CELL / 2; /* of a cell, in each lane */
  using Scores = float[kValues];

 public:
  IG_DEVICE CellConsumer(const ig_sm90_forward_params &params, Memory &shared, int warp,
                         EarlierRest<Memory> &rest)
      : params_(params), shared_(shared), warp_(warp), rest_(rest), walk_(consumer()) {}

  IG_DEVICE void run() {
    if (params_.needs_previous != 0) ptx::wait_previous_kernel();
    if constexpr (ptx::kAccumulatorMustBeSet) fill(accumulator_, 0);
    IG_NO_UNROLL for (;; received_++) {
      shared_.q_pipeline.wait_full(q_place());
      if (ptx::uniform(item().steps) == 0) break;
      run_item();
    }
    if (ptx::elect_one()) ptx::bulk_wait_read();
  }

 private:
  /* A step's P V starts with the next Q K^T, unless more of the other consumer's cells lie between
   * them. It would then keep V's stage from the loader for too long. */
  static constexpr int kMostBetween = Memory::kStages - 2;

  IG_DEVICE int consumer() const { return warp_ / kWarpgroupWarps; }
  IG_DEVICE const CellItem &item() const { return shared_.items[received_ % Memory::kItems]; }
  IG_DEVICE auto q_place() const { return PipelineState<Memory::kQStages>::after(received_); }
  IG_DEVICE bool negates() const { return params_.terms.scale_log2 < 0; }

  IG_DEVICE void run_item() {
    walk_.start(item(), segment_cells(params_.splits));
    bool has_cells = walk_.next_segment(item(), negates());
    IG_NO_UNROLL for (bool has_earlier = false;; has_earlier = true) {
      if (has_cells) run_segment();
      const bool has_more = walk_.next_segment(item(), negates());
      if (!has_more) {
        ptx::sync_warp();
        shared_.q_pipeline.release(q_place().stage);
        if (ptx::uniform(item().own_steps[consumer()]) < 0) return;
      }
      end_segment(has_cells, has_earlier, !has_more);
      if (!has_more) return;
    }
  }

  IG_DEVICE void end_segment(bool has_cells, bool has_earlier, bool is_last) {
    Epilogue epilogue(params_, shared_, warp_, item(), has_earlier, is_last);
    const auto take_sums = [&] { epilogue.take_sums(rest_, {softmax_.sums(0), softmax_.sums(1)}); };
    if (has_cells) {
      start_output();
      take_sums();
      finish_output();
    } else {
      softmax_.start_empty();
      take_sums();
      fill(accumulator_, 0);
    }
    epilogue.store_sums();
    epilogue.take_accumulator(rest_, accumulator_);
  }

  /* It leaves the last step's P V to end_segment. */
  IG_DEVICE void run_segment() {
    has_summed_ = false;
    IG_NO_UNROLL while (true) {
      take_step<false>();
      IG_NO_UNROLL while (true) {
        IG_NO_UNROLL while (is_plain()) take_plain_step();
        if (!overlaps()) break;
        take_step<true>();
      }
      if (!walk_.has_cell()) return;
      start_output();
      finish_output();
    }
  }

  IG_DEVICE bool overlaps() const { return walk_.has_cell() && walk_.between() <= kMostBetween; }
  IG_DEVICE bool is_plain() const { return walk_.is_plain() && walk_.between() <= kMostBetween; }

  /* One cell that needs no mask, on the guess that no shift moves. A loop of their own spares such
   * steps most branches. */
  IG_DEVICE void take_plain_step() {
    Scores scores;
    const CellPlace place = walk_.place();
    start_scores(scores, place);
    walk_.advance();
    start_output();
    finish_product<1>(scores);
    shared_.k_pipeline().release(place);
    Scores weights;
    IG_UNROLL for (int i = 0; i < kValues; i++) weights[i] = scores[i];
    if (softmax_.guesses() && softmax_.template add_guess<2>(weights, params_.terms)) {
      finish_output();
      keep_weights<1>(weights, {place});
    } else {
      end_step<1, true>(scores, {place});
    }
  }

  /* With kOverlaps, the softmax runs beside the P V of the step before. */
  template <bool kOverlaps>
  IG_DEVICE void take_step() {
    const bool is_masked = find_visible_in_step();
    if (walk_.is_pair()) {
      take_cells<2, kOverlaps>(is_masked);
    } else {
      take_cells<1, kOverlaps>(is_masked);
    }
  }

  template <int kCells, bool kOverlaps>
  IG_DEVICE void take_cells(bool is_masked) {
    float scores[kCells * kValues];
    CellPlace places[kCells];
    IG_UNROLL for (int i = 0; i < kCells; i++) {
      places[i] = walk_.place();
      start_scores(cell_of(scores, i), places[i]);
      walk_.advance();
    }
    if constexpr (kOverlaps) start_output();
    finish_product<kOverlaps ? 1 : 0>(scores);
    IG_UNROLL for (const CellPlace &place : places) shared_.k_pipeline().release(place);
    if (is_masked) apply_mask(scores);
    end_step<kCells, kOverlaps>(scores, places);
  }

  template <int kCells, bool kOverlaps>
  IG_DEVICE void end_step(float (&scores)[kCells * kValues], const CellPlace (&places)[kCells]) {
    Rescale rescale = {false, {1, 1}};
    if (kOverlaps || has_summed_) {
      softmax_.add(scores, params_.terms, [&](const Rescale &needed) { rescale = needed; });
    } else {
      softmax_.start(scores, params_.terms);
    }
    if constexpr (kOverlaps) {
      /* This passes at once, and its loop keeps ptxas from moving the next wait up. */
      shared_.v_pipeline().wait_full(waiting_[0]);
      finish_output();
    }
    keep_weights<kCells>(scores, places);
    if (!rescale.needed) return;
    IG_UNROLL for (int i = 0; i < kDim / 2; i++) accumulator_[i] *= rescale.factor[half_of(i)];
  }

  template <int kCells>
  IG_DEVICE void keep_weights(float (&weights)[kCells * kValues],
                              const CellPlace (&places)[kCells]) {
    IG_UNROLL for (int i = 0; i < kCells; i++) {
      weights_[i].template round<Element>(cell_of(weights, i));
      waiting_[i] = places[i];
    }
    has_two_ = kCells == 2;
  }

  template <int kCount>
  static IG_DEVICE Scores &cell_of(float (&scores)[kCount], int cell) {
    return reinterpret_cast<Scores *>(scores)[cell];
  }

  IG_DEVICE void start_scores(Scores &scores, CellPlace place) {
    shared_.k_pipeline().wait_full(place);
    start_product<Element, kDim>(scores, operand<Major::k>(shared_.q[q_place().stage][consumer()]),
                                 operand<Major::k>(shared_.k(place.stage)));
  }

  IG_DEVICE void start_output() {
    if (has_two_) {
      start_output_of<2>();
    } else {
      start_output_of<1>();
    }
    has_summed_ = true;
  }

  /* As one product, so that the wait for the scores need not know the count of cells. */
  template <int kCells>
  IG_DEVICE void start_output_of() {
    IG_UNROLL for (int cell = 0; cell < kCells; cell++) {
      shared_.v_pipeline().wait_full(waiting_[cell]);
      IG_UNROLL for (auto &words : weights_[cell].words) ptx::pin(words);
    }
    ptx::pin(accumulator_);
    ptx::wgmma_fence();
    IG_UNROLL for (int cell = 0; cell < kCells; cell++) {
      const auto values = operand<Major::mn>(shared_.v(waiting_[cell].stage));
      IG_UNROLL for (int step = 0; step < IG_CELL / 16; step++) {
        ptx::wgmma<Element, Major::mn>(accumulator_, weights_[cell].words[step], values.at(step),
                                       has_summed_ || cell + step > 0);
      }
    }
    ptx::wgmma_commit();
  }

  IG_DEVICE void finish_output() {
    finish_product<0>(accumulator_);
    shared_.v_pipeline().release(waiting_[0]);
    if (has_two_) shared_.v_pipeline().release(waiting_[1]);
  }

  /* False if the step needs no mask. */
  IG_DEVICE bool find_visible_in_step() {
    visible_[0] = visible_[1] = 0; /* so that the last step's need no registers */
    if (!walk_.is_masked()) return false;
    const CellItem &work = item();
    const int cell = walk_.cell();
    const auto is_partial = [&] {
      return ptx::any((~work.own_cells[consumer()].row.word_of(cell).whole & walk_.step()) != 0);
    };
    find_visible<false, IG_KEY_TILE>(
        visible_, Mask::of(params_.geometry, work.sequence), params_.terms, work.terms, is_partial,
        lane_index(), work.first_query + warp_ * IG_WARP_ROWS, cell / 2 * IG_KEY_TILE);
    IG_UNROLL for (uint32_t &bits : visible_) bits >>= cell % 2 * kValues / 2;
    return true;
  }

  template <int kCount>
  IG_DEVICE void apply_mask(float (&scores)[kCount]) const {
    if (negates()) {
      IG_UNROLL for (float &score : scores) score = -score;
    }
    hide(scores, visible_, -kInfinity);
  }

  const ig_sm90_forward_params &params_;
  Memory &shared_;
  const int warp_; /* among the consumers' warps */
  EarlierRest<Memory> &rest_;
  CellWalk<Memory::kStages> walk_;
  uint32_t received_ = 0;
  CellPlace waiting_[2]; /* the cells whose weights wait for P V */
  bool has_two_;         /* of those */
  bool has_summed_;      /* the segment has had a P V */
  uint32_t visible_[2];
  Softmax softmax_;
  Packed<IG_CELL> weights_[2];
  float accumulator_[kDim / 2];
};

}  // namespace ig::forward
#endif
