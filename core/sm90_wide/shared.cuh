/* A wide kernel's shared memory. */
#ifndef IG_CORE_SM90_WIDE_SHARED_CUH
#define IG_CORE_SM90_WIDE_SHARED_CUH

#include "core/sm90/pipeline.cuh"
#include "core/sm90/registers.cuh"
#include "core/sm90/tile.cuh"
#include "core/sm90_wide/steps.cuh"

namespace ig::wide {

constexpr int kConsumerWarps = kConsumers * kWarpgroupWarps;
constexpr int kOwnRowsWarps = kWarpgroupWarps - 1;
constexpr int kThreads = RegisterBudget<kConsumers>::kThreads;
constexpr int kItems = 2;
constexpr int kSteps = 4;
constexpr int kLeastKeptBox = 16; /* rows */

using Slab = Tile<IG_WIDE_ROWS, IG_SLAB>;

/* The pipeline of runs has its length only at run time. */
using RunState = PipelineState<IG_WIDE_MOST_RUNS>;

IG_DEVICE void advance(RunState &place, int stages) {
  if (++place.stage == stages) place = {0, place.parity ^ 1U};
}

/* Stats is what a step brings beside its slabs. */
template <typename Stats>
struct Shared {
  Slab slabs[IG_WIDE_SLABS]; /* the pipeline, and then the item's own rows */
  Stats stats[kSteps];
  Step steps[kSteps];
  Item items[kItems];
  StepFinder step_finder; /* the producer's, which has no registers for it */
  BoxCorner page_corners[IG_WIDE_ROWS / kLeastKeptBox]; /* likewise */
  Pipeline<IG_WIDE_MOST_RUNS> run_pipeline;
  Pipeline<kSteps> step_pipeline;
  Pipeline<kItems> item_pipeline;
  Pipeline<1> own_pipeline;

  IG_DEVICE Slab *run_of(const ig_wide_params &params, int stage) {
    return &slabs[static_cast<uint32_t>(stage * params.pair_slabs) / 2];
  }

  IG_DEVICE void init() {
    run_pipeline.init(kConsumerWarps);
    step_pipeline.init(kConsumerWarps);
    item_pipeline.init(kConsumerWarps + kOwnRowsWarps);
    own_pipeline.init(kConsumerWarps, kOwnRowsWarps);
    ptx::fence_barrier_init();
  }
};

}  // namespace ig::wide
#endif
