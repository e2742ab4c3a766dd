/* A wide kernel's consumer: a warpgroup that multiplies, and runs a job's arithmetic between. */
#ifndef IG_CORE_SM90_WIDE_CONSUMER_CUH
#define IG_CORE_SM90_WIDE_CONSUMER_CUH

#include "core/attention/score_tile.cuh"
#include "core/sm90_wide/epilogue.cuh"

namespace ig::wide {

/* The producer has already found whether the step needs its mask. */
template <typename Job>
class ScoreTile : public ig::ScoreTile<Job> {
 public:
  IG_DEVICE ScoreTile(const ig_wide_params &params, const Item &item, const Step &step, int own_row,
                      int flags)
      : ig::ScoreTile<Job>(params.inputs, item.sequence, step.terms, own_row, step.first_row,
                           (flags & Step::is_partial) != 0),
        is_masked_((flags & Step::is_masked) != 0),
        begins_segment_((flags & Step::begins_segment) != 0),
        pack_(Job::pack(params)) {}

  /* Such a step counts as masked, so that one branch passes over both. */
  IG_DEVICE bool begins_segment() const { return begins_segment_; }
  IG_DEVICE bool is_masked() const { return is_masked_; }

  IG_DEVICE void apply_mask(typename Job::Scores &values) const {
    if (is_masked_) this->hide_masked(values, pack_);
  }

 private:
  const bool is_masked_, begins_segment_;
  const int pack_;
};

/* A warp's share of an item. */
struct Share {
  const Item &item;
  int row;        /* the consumer's first, within the item */
  int run, slabs; /* of the output */

  template <typename Job>
  IG_DEVICE void find_rows(const ig_wide_params &params, HeadRow (&rows)[2]) const {
    IG_UNROLL for (int half = 0; half < 2; half++) {
      rows[half] =
          item.at(row + Job::fragment_row(0) + row_in_warp(lane_index(), half), Job::pack(params));
    }
  }
};

template <typename Memory, bool kIsForward>
class Consumer {
  using Products = wide::Products<Memory, !kIsForward>;

 public:
  IG_DEVICE Consumer(const ig_wide_params &params, Memory &shared, int consumer)
      : params_(params), shared_(shared), ping_pong_{consumer}, products_(params, shared) {
    if (consumer == kConsumers - 1) ping_pong_.pass();
  }

  /* The last consumer has passed once more than the first has waited. This evens that out before
   * the block ends. */
  IG_DEVICE void finish() {
    if (ping_pong_.consumer == 0) ping_pong_.wait();
  }

  /* A Work is constructed from the kernel's parameters and a Share. Its take_weights leaves a
   * step's weights in `scores`, and with kSumsBoth those of dK in `d_weights`. Its store is the
   * item's epilogue. */
  template <typename Job, typename Work, typename Params>
  IG_DEVICE void run(const Params &params) {
    for (bool more = Job::runs(params_); more; items_++) {
      const auto place = PipelineState<kItems>::after(items_);
      shared_.item_pipeline.wait_full(place);
      const Item &item = shared_.items[place.stage];
      const int state = ptx::uniform(item.state);
      more = state != Item::ends_job;
      if (more) {
        const int run = ptx::uniform(Job::summed_run(params_, item, ping_pong_.consumer));
        const Share share = {item, Job::of(params_).tall * ping_pong_.consumer * IG_WIDE_ROWS, run,
                             Job::summed_slabs(params_, run)};
        Work work(params, share);
        Accumulator accumulator = {};
        if (state == Item::has_steps) run_steps<Job>(work, share, accumulator);
        if (share.slabs > 0) work.store(accumulator);
      }
      ptx::sync_warp();
      shared_.item_pipeline.release(place.stage);
    }
  }

 private:
  static constexpr int kNone = Products::kNone;

  template <typename Job>
  using Weights = Packed<IG_WIDE_ROWS>[Job::kSumsBoth ? 2 : 1];

  template <typename Job>
  IG_DEVICE void wait_ping_pong(ig_ping_pong at) const {
    if (Job::of(params_).ping_pong == at) ping_pong_.wait();
  }

  template <typename Job>
  IG_DEVICE void pass_ping_pong(ig_ping_pong at) const {
    if (Job::of(params_).ping_pong == at) ping_pong_.pass();
  }

  IG_DEVICE int step_stage() const { return PipelineState<kSteps>::after(steps_).stage; }

  /* A step's product into the accumulator runs on beside the next step's scores. The loop begins
   * with it, since ptxas serialises a product that is still running at a loop's end. */
  template <typename Job, typename Work>
  IG_DEVICE void run_steps(Work &work, const Share &share, Accumulator &accumulator) {
    Weights<Job> weights = {};
    shared_.own_pipeline.wait_full(own_);
    own_.advance();
    int flags = 0;
    IG_NO_UNROLL for (int summed = kNone;; steps_++) {
      wait_ping_pong<Job>(IG_PING_PONG_products);
      if (summed != kNone) start_sums<Job>(share, accumulator, weights, summed);
      if ((flags & Step::is_last) != 0) break;
      shared_.step_pipeline.wait_full(PipelineState<kSteps>::after(steps_));
      flags = ptx::uniform(shared_.steps[step_stage()].flags) >>
              ping_pong_.consumer * Step::kConsumerBits;
      if ((flags & Step::is_visible) != 0) {
        summed = compute_step<Job>(work, share, flags, weights, accumulator);
      } else {
        skip_step<Job>(flags);
        IG_UNROLL for (auto &unused : weights) unused = {};
        summed = kNone;
      }
    }
    pass_ping_pong<Job>(IG_PING_PONG_products);
    products_.finish();
    IG_UNROLL for (auto &sum : accumulator) ptx::pin(sum);
  }

  template <typename Job>
  IG_DEVICE void start_sums(const Share &share, Accumulator &accumulator, Weights<Job> &weights,
                            int stage) {
    using Element = typename Job::Element;
    if constexpr (Job::kSumsBoth) {
      products_.template start_two_sums<Element>(accumulator, weights, stage);
    } else if (Job::sums_transposed(params_)) {
      products_.template start_sum<Element, Major::k>(accumulator, weights[0], stage, share.slabs);
    } else {
      products_.template start_sum<Element, Major::mn>(accumulator, weights[0], stage, share.slabs);
    }
  }

  /* Returns the stage of the last run that the weights are for. */
  template <typename Job, typename Work>
  IG_DEVICE int compute_step(Work &work, const Share &share, int flags, Weights<Job> &weights,
                             Accumulator &accumulator) {
    using Element = typename Job::Element;
    const Step &step = shared_.steps[step_stage()];
    const int own = Job::own_slab(params_, ping_pong_.consumer);
    const int score_slabs = params_.slabs[IG_SCORE_OPERAND];
    const bool reuses = Job::reuses_slabs(params_);
    typename Job::Scores scores;
    typename Job::Scores d_weights;
    if constexpr (Job::kDotsValues) {
      products_.template start_dots<Element>(d_weights[0], own + score_slabs,
                                             params_.slabs[IG_VALUE_OPERAND],
                                             Job::kSumsBoth ? 0 : kNone);
    }
    int stage = products_.template start_dots<Element>(scores[0], own, score_slabs,
                                                       reuses ? share.run : kNone);
    pass_ping_pong<Job>(IG_PING_PONG_products);
    products_.finish();
    ptx::pin(scores[0]);
    if constexpr (Job::kDotsValues) ptx::pin(d_weights[0]);
    IG_UNROLL for (auto &sum : accumulator) ptx::pin(sum);
    if ((flags & Step::is_last) != 0) shared_.own_pipeline.release(0);

    wait_ping_pong<Job>(IG_PING_PONG_arithmetic);
    work.take_weights(
        scores, d_weights,
        ScoreTile<Job>(params_, share.item, step, share.item.first_row + share.row, flags),
        shared_.stats[step_stage()], accumulator);
    weights[0].template round<Element>(scores[0]);
    if constexpr (Job::kSumsBoth) weights[1].template round<Element>(d_weights[0]);
    pass_ping_pong<Job>(IG_PING_PONG_arithmetic);

    if (!reuses) {
      const bool has_other = Job::loaded_runs(params_) > 1;
      if (has_other && share.run == 1) products_.skip();
      stage = products_.take();
      if (has_other && share.run == 0) products_.skip();
    }
    if (Job::sums_transposed(params_)) {
      const int keys = ptx::uniform(share.item.sequence.k.count - step.first_row);
      if (keys < IG_WIDE_ROWS)
        products_.clear_columns(stage, share.slabs, keys, ping_pong_.consumer);
    }
    ptx::sync_warp();
    shared_.step_pipeline.release(step_stage());
    return stage;
  }

  /* For a step that only the other consumer sees. */
  template <typename Job>
  IG_DEVICE void skip_step(int flags) {
    pass_ping_pong<Job>(IG_PING_PONG_products);
    products_.finish();
    shared_.step_pipeline.release(step_stage());
    if ((flags & Step::is_last) != 0) shared_.own_pipeline.release(0);
    int runs = (params_.slabs[IG_SCORE_OPERAND] > IG_WIDE_RUN ? 2 : 1) + Job::loaded_runs(params_);
    if (Job::kDotsValues) runs += tiles_for(params_.slabs[IG_VALUE_OPERAND], IG_WIDE_RUN);
    const int dotted = runs - Job::loaded_runs(params_);
    IG_NO_UNROLL for (int run = 0; run < runs; run++) {
      products_.skip();
      if (run == dotted - 1) {
        wait_ping_pong<Job>(IG_PING_PONG_arithmetic);
        pass_ping_pong<Job>(IG_PING_PONG_arithmetic);
      }
    }
  }

  const ig_wide_params &params_;
  Memory &shared_;
  const PingPong<kConsumers> ping_pong_;
  Products products_;
  uint32_t items_ = 0, steps_ = 0;
  PipelineState<1> own_;
};

}  // namespace ig::wide
#endif
