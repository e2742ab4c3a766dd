/* The sm90 forward's consumer: a warpgroup that holds 64 rows of queries, their online softmax and
 * their accumulator of O. */
#ifndef IG_FWD_SM90_CONSUMER_CUH
#define IG_FWD_SM90_CONSUMER_CUH

#include "core/attention/bias_words.cuh"
#include "core/attention/softcap.cuh"
#include "core/attention/visibility.cuh"
#include "fwd/sm90/epilogue.cuh"

namespace ig::forward {

template <typename Element, typename Memory, ig_tier kTier>
class Consumer {
  static constexpr int kDim = Memory::kDim, kDimV = Memory::kDimV, kKeys = Memory::kKeys;
  using Scores = float[kKeys / 2];
  static constexpr bool kFull = kTier == IG_TIER_full;
  /* A partial tile's mask needs loads, which are free while the warp waits for Q K^T. The full tier
   * has no registers for that. */
  static constexpr bool kMasksEarly = kHasTable<kTier> && !kFull;
  static constexpr bool kBiased = kTier == IG_TIER_biased;
  static constexpr bool kIsCrowded = Memory::kIsWide || kBiased; /* it also holds Q, or a bias */
  /* Under shaping or a bias a guess would often fail, and the widest products leave time to look.
   */
  static constexpr bool kGuesses = !kHasShaping<kTier> && !kBiased && kDim < 256;
  using Softmax = OnlineSoftmax<kFull, Memory::template kSlackBits<Element>, kBiased>;
  using Epilogue = forward::Epilogue<Element, Memory, kTier>;

 public:
  IG_DEVICE Consumer(const ig_sm90_forward_params &params, Memory &shared, int warp,
                     EarlierRest<Memory> &rest)
      : params_(params),
        shared_(shared),
        warp_(warp),
        ping_pong_{warp / kWarpgroupWarps},
        rest_(rest) {}

  /* Each consumer takes one turn of the ping-pong for each step's P V. */
  IG_DEVICE void run() {
    /* A block mask's bits come from a kernel before. */
    if (kHasTable<kTier> && params_.needs_previous != 0) ptx::wait_previous_kernel();
    if constexpr (ptx::kAccumulatorMustBeSet) fill(accumulator_, 0);
    if (ping_pong_.consumer == Memory::kConsumers - 1) ping_pong_.pass();
    IG_NO_UNROLL for (receive(); steps_ != 0;) {
      if (steps_ > 0) {
        run_items();
      } else {
        sit_out();
      }
    }
    if (ping_pong_.consumer == 0) ping_pong_.wait();
    if (ptx::elect_one()) ptx::bulk_wait_read();
  }

 private:
  /* The segment whose last P V has yet to start. */
  struct Ending {
    const Item &item;
    bool has_summed; /* an earlier P V into the accumulator */
    bool has_earlier, is_last;
  };

  /* What a step's scores still need, once their product has ended. */
  enum class Need { nothing, softmax, mask, product };

  IG_DEVICE const Item &item() const { return shared_.items[received_ % Memory::kItems]; }
  IG_DEVICE PipelineState<2> q_place() const { return PipelineState<2>::after(received_); }

  IG_DEVICE void receive() {
    shared_.q_pipeline.wait_full(q_place());
    steps_ = ptx::uniform(item().own_steps[ping_pong_.consumer]);
    if constexpr (Memory::kHeld > 0) {
      shared_.held_q[ping_pong_.consumer].read(warp_ % kWarpgroupWarps * IG_WARP_ROWS, held_q_);
      ptx::sync_warp();
      if (!keeps_queries()) ptx::barrier_arrive_warp(&shared_.held_q_read);
    }
  }

  /* After the item's last Q K^T. */
  IG_DEVICE void receive_next() {
    if constexpr (!Memory::kHasWarpMemory) {
      return_queries();
      keeps_queries_ = steps_ > 0 && ptx::uniform(item().is_staged) != 0;
    }
    ptx::sync_warp();
    if (!keeps_queries()) shared_.q_pipeline.release(q_place().stage);
    received_++;
    receive();
  }

  IG_DEVICE bool keeps_queries() const { return !Memory::kHasWarpMemory && keeps_queries_; }

  /* Once the last item's O has left through Q's memory. */
  IG_DEVICE void return_queries() {
    if (!keeps_queries()) return;
    keeps_queries_ = false;
    if (ptx::elect_one()) ptx::bulk_wait_read();
    ptx::sync_warp();
    shared_.q_pipeline.release(q_place().stage ^ 1);
    ptx::barrier_arrive_warp(&shared_.held_q_read);
  }

  /* For an item in which this consumer has no rows. */
  IG_DEVICE void sit_out() {
    IG_NO_UNROLL for (; steps_ < 0; steps_++) {
      shared_.k_pipeline().wait_full(k_);
      ptx::sync_warp();
      shared_.k_pipeline().release(k_.stage);
      k_.advance();
      ping_pong_.wait();
      ping_pong_.pass();
      shared_.v_pipeline().wait_full(v_);
      ptx::sync_warp();
      shared_.v_pipeline().release(v_.stage);
      v_.advance();
    }
    receive_next();
  }

  /* Until one comes in which it has no rows. */
  IG_DEVICE void run_items() {
    first_step();
    IG_NO_UNROLL for (int first = 0;;) {
      int step = first + 1;
      run_segment(step);
      const Ending ending = {item(), step > first + 1, first > 0, step == steps_};
      first = ending.is_last ? 0 : step;
      if (ending.is_last) {
        receive_next();
        if (steps_ <= 0) return last_step(ending);
      }
      step_across(ending, first);
    }
  }

  IG_DEVICE int find_border(int step) const {
    const int tile = (key_tile(step) | ((1 << params_.splits.segment_bits) / kKeys - 1)) + 1;
    if constexpr (kHasTable<kTier>) return ptx::uniform(tile);
    return ptx::uniform(
        lesser(item().tiles.in_band.count_before(tile) - item().first_rank, steps_));
  }

  IG_DEVICE bool is_before_border(int step) {
    if constexpr (!kHasTable<kTier>) return step < border_;
    if (step == steps_) return false;
    wait_for_keys();
    return ptx::uniform(key_tile(step)) < border_;
  }

  IG_DEVICE void first_step() {
    Scores scores;
    wait_for_keys();
    start_scores(scores);
    load_bias(0);
    border_ = find_border(0);
    const bool is_whole = is_unmasked(0);
    find_visible_early(0, is_whole);
    find_kept(0);
    finish_product<0>(scores);
    start_softmax(scores, 0, is_whole);
    round_weights(scores);
  }

  /* From a segment's second step to its border. */
  IG_DEVICE void run_segment(int &step) {
    const int second = step;
    if constexpr (Memory::kHasWarpMemory) return run_steps(step, second);
    /* The steps' loop stops once after its first, when O has had time to leave Q's memory. */
    const int border = border_;
    if (keeps_queries()) border_ = lesser(border, second + 1);
    IG_NO_UNROLL do {
      run_steps(step, second);
      return_queries();
      border_ = border;
    }
    while (step < border)
      ;
  }

  IG_DEVICE void run_steps(int &step, int second) {
    IG_NO_UNROLL for (; is_before_border(step); step++) {
      Scores scores;
      typename Softmax::Rescale rescale = {false, {1, 1}};
      if constexpr (!kGuesses) {
        rescale = add_shaped(scores, step, begin_step(scores, step, second));
      } else {
        const Need need = has_one_row() ? run_plain_steps<1>(scores, step, second)
                                        : run_plain_steps<2>(scores, step, second);
        if (need == Need::nothing) return;
        rescale = add_warily(scores, step, need);
      }
      finish_output();
      round_weights(scores);
      if (rescale.needed) {
        IG_UNROLL for (int i = 0; i < kDimV / 2; i++) accumulator_[i] *= rescale.factor[half_of(i)];
      }
    }
  }

  /* Whether each lane has only the first of its two rows, as in most decoding. */
  IG_DEVICE bool has_one_row() const {
    if constexpr (kTier != IG_TIER_plain || Memory::kConsumers > 2 || Memory::kIsWide) return false;
    return params_.packing.queries % IG_WARP_ROWS == 0 &&
           ptx::uniform(item().sequence.q.count) <= IG_WARP_ROWS / 2;
  }

  /* Returns whether the step needs no mask. */
  IG_DEVICE bool begin_step(Scores &scores, int step, int second) {
    if constexpr (!kHasTable<kTier>) wait_for_keys(); /* is_before_border has otherwise */
    return start_both(scores, step, step > second, [&] {
      const bool is_whole = is_unmasked(step);
      find_visible_early(step, is_whole);
      return is_whole;
    });
  }

  /* Takes steps that need no mask, on the guess that no shift moves. It keeps K until it knows,
   * since a wrong guess multiplies again. A loop of their own spares them every taken branch. */
  template <int kLaneRows>
  IG_DEVICE Need run_plain_steps(Scores &scores, int &step, int second) {
    IG_NO_UNROLL while (true) {
      if (!begin_step(scores, step, second)) return Need::mask;
      if (!softmax_.guesses()) return Need::softmax;
      if (!softmax_.template add_guess<kLaneRows>(scores, params_.terms)) return Need::product;
      release_keys();
      finish_output();
      round_weights<kLaneRows>(scores);
      if (!is_before_border(++step)) return Need::nothing;
    }
  }

  IG_DEVICE typename Softmax::Rescale add_warily(Scores &scores, int step, Need need) {
    const auto prepare = [&](bool again) {
      if (again) multiply_again(scores);
      return need == Need::mask ? apply_mask(scores, step) : Skipped{};
    };
    const auto rescale = softmax_.add_warily(scores, params_.terms, need == Need::product, prepare);
    release_keys();
    return rescale;
  }

  IG_DEVICE void multiply_again(Scores &scores) const {
    if constexpr (Memory::kHeld > 0) {
      multiply_in_warp<Element>(scores, held_q_, shared_.k(k_.stage));
    } else {
      multiply_in_warp<Element>(scores, shared_.q[q_place().stage][ping_pong_.consumer],
                                warp_ % kWarpgroupWarps * IG_WARP_ROWS, shared_.k(k_.stage));
    }
  }

  /* It looks first, with the bits of a guess. */
  IG_DEVICE typename Softmax::Rescale add_shaped(Scores &scores, int step, bool is_whole) {
    typename Softmax::Rescale rescale = {false, {1, 1}};
    release_keys();
    const float size = size_to_cap(scores);
    if (!kFull && caps() && is_whole && add_capped(scores, size)) return rescale;
    shape_scores(scores, step, size);
    if (!is_whole) apply_mask(scores, step);
    softmax_.add(scores, params_.terms, [&](const auto &needed) { rescale = needed; });
    keep_softmax_ahead();
    return rescale;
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

  /* The first step of a segment. It overlaps the last P V and the epilogue of the one before. */
  IG_DEVICE void step_across(const Ending &ending, int step) {
    Scores scores;
    wait_for_keys();
    /* The epilogue leaves no registers for this between the products. */
    if constexpr (kMasksEarly) find_visible_early(step, is_unmasked(step));
    Epilogue epilogue(params_, shared_, warp_, ending.item, ending.has_earlier, ending.is_last);
    RowSums sums[2];
    const bool is_whole = start_both(scores, step, ending.has_summed, [&] {
      IG_UNROLL for (int half = 0; half < 2; half++) sums[half] = softmax_.sums(half);
      if constexpr (!kIsCrowded) epilogue.take_sums(rest(), sums);
      if constexpr (kHasShaping<kTier>) epilogue.store_sums(); /* it has no registers to wait */
      border_ = find_border(step);
      return is_unmasked(step);
    });
    start_softmax(scores, step, is_whole);
    if constexpr (!kHasShaping<kTier> && !kIsCrowded) epilogue.store_sums();
    keep_softmax_ahead();
    finish_output();
    round_weights(scores);
    if constexpr (kIsCrowded) { /* only now has it the registers */
      epilogue.take_sums(rest(), sums);
      epilogue.store_sums();
    }
    epilogue.take_accumulator(rest(), accumulator_);
  }

  IG_DEVICE void last_step(const Ending &ending) {
    ping_pong_.wait();
    start_output(ending.has_summed);
    ping_pong_.pass();
    Epilogue epilogue(params_, shared_, warp_, ending.item, ending.has_earlier, true);
    epilogue.take_sums(rest(), {softmax_.sums(0), softmax_.sums(1)});
    epilogue.store_sums();
    finish_output();
    epilogue.take_accumulator(rest(), accumulator_);
    return_queries();
  }

  IG_DEVICE EarlierRest<Memory> &rest() const {
    constexpr bool kIsLean = !kHasDropout<kTier> && !kHasShaping<kTier> && !kIsCrowded;
    constexpr bool kFitsRegisters = Memory::kConsumers == 2 && (kDim == 64 || kIsLean);
    return kFitsRegisters ? rest_ : ptx::in_local_memory(rest_);
  }

  IG_DEVICE bool negates() const {
    return !kHasShaping<kTier> && !kIsCrowded && params_.terms.scale_log2 < 0;
  }
  IG_DEVICE bool caps() const { return kHasShaping<kTier> && params_.terms.cubic.gain != 0; }
  IG_DEVICE bool drops() const {
    return kHasDropout<kTier> && params_.terms.dropout.threshold != 0;
  }

  /* For options under which heads are not packed. */
  IG_DEVICE int first_row(const Item &work) const {
    return work.first_query + warp_ * IG_WARP_ROWS;
  }

  /* With packed heads, a warp may hold any of its consumer's. */
  IG_DEVICE Span queries_of_warp(const Item &work) const {
    const int queries = params_.packing.queries;
    const bool is_packed = queries < kWarpgroupRows;
    const int first =
        is_packed ? work.first_query + ping_pong_.consumer * queries : first_row(work);
    return {first, first + (is_packed ? queries : IG_WARP_ROWS)};
  }

  IG_DEVICE int key_tile(int step) const {
    return kHasTable<kTier> ? step_tile_->key_tile : item().key_tile(step);
  }

  IG_DEVICE void wait_for_keys() {
    shared_.k_pipeline().wait_full(k_);
    if constexpr (kHasTable<kTier>) step_tile_ = &shared_.step_tiles[k_.parity][k_.stage];
  }

  /* Dropout's mask needs no scores, so it is made while the products run. */
  IG_DEVICE void find_kept(int step) {
    if (!drops()) return;
    const Item &work = item();
    KeepBits<kKeys, false>::draw(params_.terms, work.terms.stream, first_row(work),
                                 key_tile(step) * kKeys, kept_);
  }

  /* So is the bias loaded. */
  IG_DEVICE void load_bias(int step) {
    if constexpr (kBiased) {
      const Item &work = item();
      bias_.load(params_.terms, work.sequence, work.head, first_row(work),
                 ptx::uniform(key_tile(step)) * kKeys);
    }
  }

  template <int kLaneRows = 2>
  IG_DEVICE void round_weights(Scores &weights) {
    if (drops()) hide(weights, kept_, 0);
    weights_.template round<Element, kLaneRows>(weights);
  }

  IG_DEVICE void start_scores(Scores &scores) {
    const auto &q = shared_.q[q_place().stage][ping_pong_.consumer];
    const auto keys = operand<Major::k>(shared_.k(k_.stage));
    if constexpr (Memory::kHeld == 0) {
      start_product<Element, kDim>(scores, operand<Major::k>(q), keys);
    } else if constexpr (Memory::kHeld < kDim) {
      start_product<Element, kDim>(scores, held_q_, operand<Major::k>(q), keys);
    } else {
      start_product<Element, kDim>(scores, held_q_, keys, keys); /* it has no rest */
    }
  }

  IG_DEVICE void start_output(bool add) {
    shared_.v_pipeline().wait_full(v_);
    const auto &values = shared_.v(v_.stage);
    if (kFull && params_.values_transposed != 0) {
      const auto &transposed = reinterpret_cast<const Tile<kInSlabs<kDimV>, kKeys> &>(values);
      start_product<Element>(accumulator_, weights_, operand<Major::k>(transposed), add);
    } else {
      start_product<Element>(accumulator_, weights_, operand<Major::mn>(values), add);
    }
  }

  /* Returns with the scores ready and P V still running. The warp would stall at P V until Q K^T
   * has ended, so what needs neither is done between them. That gives whether the step needs no
   * mask. */
  template <typename Between>
  IG_DEVICE bool start_both(Scores &scores, int step, bool add, Between between) {
    ping_pong_.wait();
    start_scores(scores);
    load_bias(step);
    const bool is_whole = between();
    start_output(add);
    ping_pong_.pass();
    find_kept(step);
    finish_product<1>(scores);
    return is_whole;
  }

  /* ptxas moves a wgmma wait to the top of its basic block, ahead of the arithmetic that should
   * overlap the product. This wait passes at once, and its loop ends the block. */
  IG_DEVICE void keep_softmax_ahead() { shared_.v_pipeline().wait_full(v_); }

  IG_DEVICE void finish_output() {
    finish_product<0>(accumulator_);
    shared_.v_pipeline().release(v_.stage);
    v_.advance();
  }

  IG_DEVICE ScorePlace<false> place_of(int step) const {
    const Item &work = item();
    return {params_.geometry, work.sequence, first_row(work), key_tile(step) * kKeys};
  }

  IG_DEVICE void release_keys() {
    shared_.k_pipeline().release(k_.stage);
    k_.advance();
  }

  IG_DEVICE void start_softmax(Scores &scores, int step, bool is_whole) {
    release_keys();
    shape_scores(scores, step, size_to_cap(scores));
    softmax_.start(scores, params_.terms, is_whole ? Skipped{} : apply_mask(scores, step));
  }

  IG_DEVICE float size_to_cap(const Scores &scores) const {
    return caps() ? largest_size(scores) : 0;
  }

  IG_DEVICE void shape_scores(Scores &scores, int step, float size) const {
    if constexpr (kFull) {
      if (caps()) cap_scores(scores, size, params_.terms.cubic);
      if (params_.terms.softcap != 0) take_tanh(scores, params_.terms.scale);
      place_of(step).template make_logits<Element>(scores, params_.terms, item().terms);
    } else if constexpr (kBiased) {
      bias_.make_logits(scores, params_.terms);
    } else if constexpr (kTier == IG_TIER_shaped) {
      /* These two exclude each other, but after an `else` ptxas would give the results registers of
       * their own. */
      if (caps()) cap_scores(scores, size, params_.terms.cubic);
      if (params_.terms.alibi.ndim != 0) {
        place_of(step).add_alibi(scores, params_.terms, item().terms.slope);
      }
    }
  }

  /* apply_mask negates the scores for a negative scale, so every step then counts as masked. */
  IG_DEVICE bool is_unmasked(int step) const {
    const Span unmasked = item().unmasked[ping_pong_.consumer];
    const StepTile tile = kHasTable<kTier> ? *step_tile_ : StepTile{step, 0};
    return !ptx::any(tile.is_partial != 0 || !unmasked.holds(tile.key_tile) || negates());
  }

  IG_DEVICE void find_visible(uint32_t (&visible)[2], int step) const {
    const Item &work = item();
    const Mask mask = Mask::of(params_.geometry, work.sequence);
    const int first_key = key_tile(step) * kKeys;
    const int lane = lane_index();
    const auto is_partial = [&] {
      return kHasTable<kTier> && ptx::any(step_tile_->is_partial != 0);
    };
    const auto query_of = [&](int half) {
      const int row = warp_ % kWarpgroupWarps * IG_WARP_ROWS + row_in_warp(lane, half);
      return work.at(params_.packing, ping_pong_.consumer, row).row;
    };
    find_visible_in_rows<false, kKeys>(visible, mask, params_.terms, work.terms, is_partial, lane,
                                       queries_of_warp(work), query_of, first_key);
  }

  IG_DEVICE void find_visible_early(int step, bool is_whole) {
    if constexpr (!kMasksEarly) return;
    visible_[0] = visible_[1] = 0; /* so that the last step's need no registers */
    if (!is_whole) find_visible(visible_, step);
  }

  IG_DEVICE Skipped apply_mask(Scores &scores, int step) {
    if constexpr (!kMasksEarly) find_visible(visible_, step);
    if (negates()) {
      IG_UNROLL for (int i = 0; i < kKeys / 2; i++) scores[i] = -scores[i];
    }
    /* At dim 64 the exponentials take as long as the products. */
    constexpr bool kSkipsQuarter = kDim == IG_SLAB && kTier == IG_TIER_plain;
    if constexpr (kGuesses && !Memory::kIsWide)
      return hide_by_halves<kSkipsQuarter>(scores, visible_);
    hide(scores, visible_, -kInfinity);
    return {};
  }

  const ig_sm90_forward_params &params_;
  Memory &shared_;
  const int warp_; /* among the consumers' warps */
  const PingPong<Memory::kConsumers> ping_pong_;
  EarlierRest<Memory> &rest_;
  PipelineState<Memory::kStages> k_, v_;
  uint32_t received_ = 0;
  bool keeps_queries_ = false; /* Q's memory, for the O of the item before */
  int steps_;                  /* of the item; negative if this consumer has no rows in it */
  int border_;                 /* of the segment: a step, or in a tier with a table a key tile */
  const StepTile *step_tile_;
  Softmax softmax_;
  uint32_t kept_[2], visible_[2];
  BiasWords<Element, kKeys> bias_;
  Packed<kKeys> weights_;
  std::conditional_t<Memory::kHeld == 0, Nothing, Packed<Memory::kHeld>> held_q_;
  float accumulator_[kDimV / 2];
};

}  // namespace ig::forward

#endif
