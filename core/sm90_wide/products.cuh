/* A consumer's products with the runs that pass. Every warp releases every run. */
#ifndef IG_CORE_SM90_WIDE_PRODUCTS_CUH
#define IG_CORE_SM90_WIDE_PRODUCTS_CUH

#include "core/sm90_wide/shared.cuh"

namespace ig::wide {

using Dots = float[IG_WIDE_ROWS / 2];
using Accumulator = float[2][IG_SLAB]; /* of two slabs each */

/* With kWaitsBehind, each product starts before the wait for the one before it. ptxas does not
 * allow that where the accumulator is rescaled, as in the forward. There a step's product into the
 * accumulator and the next scores end together, or else one by one. */
template <typename Memory, bool kWaitsBehind>
class Products {
 public:
  static constexpr int kNone = -1;

  IG_DEVICE Products(const ig_wide_params &params, Memory &shared)
      : params_(params), shared_(shared) {}

  /* Starts to multiply `slabs` own slabs from `own` on by the next one or two runs. Run `kept` is
   * not released, and its stage is returned. */
  template <typename Element>
  IG_DEVICE int start_dots(Dots &dots, int own, int slabs, int kept) {
    int stage = start_run<Element, IG_WIDE_RUN>(dots, own, slabs, false, kept == 0);
    if (slabs > IG_WIDE_RUN) {
      const int second = start_run<Element, kLongestRun>(dots, own + IG_WIDE_RUN,
                                                         slabs - IG_WIDE_RUN, true, kept == 1);
      if (kept == 1) stage = second;
    }
    return stage;
  }

  /* Waits for the next run, and returns its stage. */
  IG_DEVICE int take() {
    const int stage = next_.stage;
    shared_.run_pipeline.wait_full(next_);
    advance(next_, params_.pipeline_runs);
    return stage;
  }

  IG_DEVICE void skip() { shared_.run_pipeline.release(take()); }

  /* Starts to add the weighted rows of a run. With an odd count of slabs, the spare columns of the
   * accumulator take in whatever lies there, and are never stored. No other product is running. */
  template <typename Element, Major kMajor>
  IG_DEVICE void start_sum(Accumulator &accumulator, Packed<IG_WIDE_ROWS> &weights, int stage,
                           int slabs) {
    const Slab *run = run_of(stage);
    start_product<Element>(accumulator[0], weights, operand<kMajor>(run[0]), true);
    if (slabs > 2) start_product<Element>(accumulator[1], weights, operand<kMajor>(run[2]), true);
    running_ = stage;
  }

  /* The same for two runs of up to two slabs, each with its own weights and its own half of the
   * accumulator. The second is in `stage`, and the first in the stage before. */
  template <typename Element>
  IG_DEVICE void start_two_sums(Accumulator &accumulator, Packed<IG_WIDE_ROWS> (&weights)[2],
                                int stage) {
    running_ = (stage == 0 ? params_.pipeline_runs : stage) - 1;
    start_product<Element>(accumulator[0], weights[0], operand<Major::mn>(*run_of(running_)), true);
    start_product<Element>(accumulator[1], weights[1], operand<Major::mn>(*run_of(stage)), true);
    follow(stage);
  }

  IG_DEVICE void finish() {
    ptx::wgmma_wait<0>();
    if (running_ != kNone) shared_.run_pipeline.release(running_);
    running_ = kNone;
    if constexpr (!kWaitsBehind) {
      if (earlier_ != kNone) shared_.run_pipeline.release(earlier_);
      earlier_ = kNone;
    }
  }

  /* A box of transposed values does not stop at its sequence's end, and 0 times NaN is NaN. Only
   * this consumer uses the run. */
  IG_DEVICE void clear_columns(int stage, int slabs, int first_column, int consumer) {
    IG_NO_UNROLL for (int slab = 0; slab < slabs; slab++) {
      run_of(stage)[slab].clear_columns(first_column, ptx::thread_index() % kWarpgroupSize,
                                        kWarpgroupSize);
    }
    ptx::fence_async_shared();
    ptx::named_sync(1 + kConsumers + consumer, kWarpgroupSize);
  }

 private:
  static constexpr int kLongestRun = kWaitsBehind ? IG_WIDE_RUN : IG_WIDE_LONG_RUN;
  static constexpr int kRoomyPipeline = 5; /* two runs for each consumer, and one that loads */

  IG_DEVICE Slab *run_of(int stage) const { return shared_.run_of(params_, stage); }

  template <typename Element, int kMostSlabs>
  IG_DEVICE int start_run(Dots &dots, int own, int slabs, bool add, bool keep) {
    if (!kWaitsBehind && (add || params_.pipeline_runs < kRoomyPipeline)) finish();
    const int stage = take();
    const auto a = operand<Major::k>(shared_.slabs[own]);
    const auto b = operand<Major::k>(*run_of(stage));
    IG_UNROLL for (int slab = 0; slab < kMostSlabs; slab++) {
      if (slab > 0 && slab >= slabs) break;
      ptx::wgmma_fence();
      IG_UNROLL for (int step = 4 * slab; step < 4 * slab + 4; step++) {
        ptx::wgmma<Element, Major::k, Major::k>(dots, a.at(step), b.at(step), add || step > 0);
      }
      ptx::wgmma_commit();
      if (slab == 0) follow(keep ? kNone : stage);
    }
    return stage;
  }

  /* After a product has started, which will release `stage`. */
  IG_DEVICE void follow(int stage) {
    if constexpr (kWaitsBehind) {
      ptx::wgmma_wait<1>();
      if (running_ != kNone) shared_.run_pipeline.release(running_);
    } else {
      earlier_ = running_;
    }
    running_ = stage;
  }

  const ig_wide_params &params_;
  Memory &shared_;
  RunState next_;
  int running_ = kNone, earlier_ = kNone; /* the stages that the latest products will release */
};

}  // namespace ig::wide
#endif
