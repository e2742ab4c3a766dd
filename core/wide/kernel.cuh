/* The frame of the wide kernels, sm_90a. See docs/wide.md.
 * Tiles: an item owns 128 or 64 rows of one side and up to 256 output columns for each warpgroup.
 *        The other side passes 64 rows at a step, through a ring of 64 x 64 slabs.
 * Warps: one thread draws items and loads what passes, three warps bring the owned rows, and two
 *        warpgroups compute. These take turns at the arithmetic between their products, so that the
 *        tensor cores always have the other's. */
#ifndef IG_CORE_WIDE_KERNEL_CUH
#define IG_CORE_WIDE_KERNEL_CUH

#include "core/portable/patch.cuh"
#include "core/wide/loader.cuh"
#include "core/wide/stager.cuh"
#include "core/wide/store.cuh"

namespace ig::wide {

/* The loader has already found whether the step needs its mask. */
template <typename Job>
class Patch : public portable::Patch<Job> {
 public:
  IG_DEVICE Patch(const ig_wide_params &params, const Item &item, const Step &step, int own_row,
                  int flags)
      : portable::Patch<Job>(params.inputs, item.sequence, step.terms, own_row, step.first_row,
                             (flags & Step::is_cut) != 0),
        is_masked_((flags & Step::is_masked) != 0),
        pack_(Job::pack(params)) {}

  IG_DEVICE void apply_mask(typename Job::Scores &values) const {
    if (is_masked_) this->hide_masked(values, pack_);
  }

 private:
  const bool is_masked_;
  const int pack_;
};

/* A warp's share of an item. */
struct Share {
  const Item &item;
  int row;    /* the warpgroup's first, within the item */
  Span slabs; /* of the output */

  template <typename Job>
  IG_DEVICE void find_rows(const ig_wide_params &params, HeadRow (&rows)[2]) const {
    IG_UNROLL for (int half = 0; half < 2; half++) {
      rows[half] =
          item.at(row + Job::band_row(0) + row_in_warp(lane_index(), half), Job::pack(params));
    }
  }
};

template <typename Memory>
class Warpgroup {
 public:
  IG_DEVICE Warpgroup(const ig_wide_params &params, Memory &shared, int group)
      : params_(params), shared_(shared), turns_{group}, products_(params, shared) {
    if (group == kGroups - 1) turns_.pass();
  }

  /* Leaves no barrier half met. */
  IG_DEVICE void finish() {
    if (turns_.group == 0) turns_.take();
  }

  /* A Work is made of the kernel's parameters and a Share. Its weigh(scores, d_weights, patch,
   * stats, sums) leaves the step's weights in `scores`, and its store(sums) ends the item. */
  template <typename Job, typename Work, typename Params>
  IG_DEVICE void run(const Params &params) {
    for (bool more = true; more; item_.advance()) {
      shared_.item_ring.wait_full(item_);
      const Item &item = shared_.items[item_.stage];
      const int state = ptx::uniform(item.state);
      more = state != Item::ends_job;
      if (more) {
        const bool tall = Job::of(params_).tall != 0;
        const Share share = {
            item, tall ? turns_.group * IG_WIDE_ROWS : 0,
            tall ? Span{ptx::uniform(item.slabs.begin), ptx::uniform(item.slabs.end)}
                 : Job::half_of_sum(params_, turns_.group)};
        Work work(params, share);
        Sums sums = {};
        if (state == Item::has_steps) run_steps<Job>(work, share, sums);
        work.store(sums);
      }
      ptx::sync_warp();
      shared_.item_ring.release(item_.stage);
    }
  }

 private:
  template <typename Job, typename Work>
  IG_DEVICE void run_steps(Work &work, const Share &share, Sums &sums) {
    using Element = typename Job::Element;
    const int own = Job::own_slab(params_, turns_.group);
    const int score_slabs = params_.slabs[IG_SCORE_OPERAND];
    const bool reuses = Job::reuses_slabs(params_);
    shared_.own_ring.wait_full(own_);
    own_.advance();
    IG_NO_UNROLL for (int flags = 0; (flags & Step::is_last) == 0; step_.advance()) {
      typename Job::Scores scores;
      typename Job::Scores d_weights;
      if constexpr (Job::kDotsValues) {
        products_.template dots<Element>(d_weights[0], own + score_slabs,
                                         params_.slabs[IG_VALUE_OPERAND], {});
      }
      shared_.step_ring.wait_full(step_);
      const Step &step = shared_.steps[step_.stage];
      flags = ptx::uniform(step.flags);
      const SlabPlace dotted = products_.template dots<Element>(scores[0], own, score_slabs,
                                                                reuses ? share.slabs : Span{});
      if ((flags & Step::is_last) != 0) shared_.own_ring.release(0);

      turns_.take();
      work.weigh(scores, d_weights,
                 Patch<Job>(params_, share.item, step, share.item.first_row + share.row, flags),
                 shared_.stats[step_.stage], sums);
      Packed<IG_WIDE_ROWS> weights;
      weights.template round<Element>(scores[0]);
      IG_UNROLL for (auto &words : weights.words) ptx::pin(words);
      turns_.pass();
      const int passing_rows = Job::sums_transposed(params_)
                                   ? ptx::uniform(share.item.sequence.k.count - step.first_row)
                                   : 0;
      ptx::sync_warp();
      shared_.step_ring.release(step_.stage);

      const Span loaded =
          Job::of(params_).tall != 0 ? share.slabs : Span{0, params_.slabs[Job::kSummed]};
      SlabPlace first = reuses ? dotted : products_.take(loaded, share.slabs);
      first.advance(params_.ring_slabs, share.slabs.begin - (reuses ? 0 : loaded.begin));
      const int count = share.slabs.size();
      if (Job::sums_transposed(params_)) {
        if (passing_rows < IG_WIDE_ROWS)
          products_.clear_columns(first, count, passing_rows, turns_.group);
        products_.template add<Element, Major::k>(sums, weights, first, count);
      } else {
        products_.template add<Element, Major::mn>(sums, weights, first, count);
      }
    }
  }

  const ig_wide_params &params_;
  Memory &shared_;
  const Turns<kGroups> turns_;
  Products<Memory> products_;
  RingPlace<kItems> item_;
  RingPlace<kSteps> step_;
  RingPlace<1> own_;
};

/* Runs each Work's Job in turn. Params has the ig_wide_params as `wide`. */
template <typename Memory, ig_tier kTier, typename... Works, typename Params, typename EndStep>
IG_DEVICE void run_jobs(const Params &params, EndStep end_step) {
  auto &shared = ptx::shared_memory<Memory>();
  if (ptx::thread_index() == 0) shared.init();
  ptx::sync_block();
  follow_previous_kernel();
  const int warp = warp_index();
  if (warp >= kWarpsInGroup) {
    ptx::grow_registers<232>();
    Warpgroup<Memory> warpgroup(params.wide, shared, warp / kWarpsInGroup - 1);
    (warpgroup.template run<typename Works::Job, Works>(params), ...);
    warpgroup.finish();
    return;
  }
  ptx::shrink_registers<40>();
  if (warp > 0) {
    Stager<Memory> stager(params.wide, shared, ptx::thread_index() - kWarpSize);
    (stager.template run<typename Works::Job>(), ...);
  } else if (ptx::elect_one()) {
    Loader<Memory, kTier> loader(params.wide, shared);
    (loader.template run<typename Works::Job>(end_step), ...);
  }
}

}  // namespace ig::wide
#endif
