/* The pipeline of the sm90 forward by cells. A stage is for either consumer or for both, and a
 * consumer never touches the stages that are not for it. */
#ifndef IG_FWD_SM90_CELL_PIPELINE_CUH
#define IG_FWD_SM90_CELL_PIPELINE_CUH

#include "core/sm90/pipeline.cuh"

namespace ig::forward {

/* Whoever waits on a barrier must see each of its phases. So each set of consumers has full
 * barriers of its own, which its cells take in turn, whatever their stages. */
constexpr int kConsumerSets = 3;
constexpr int kSetBarriers = 8;

struct CellPlace {
  int stage, full;
  uint32_t parity;
};

/* Counts the cells of each set. */
class CellCounts {
 public:
  /* `consumers` has a bit for each that sees the cell. With none, nothing is counted. */
  IG_DEVICE CellPlace take(int stage, int consumers) {
    const uint32_t count = counts_ >> 8 * consumers;
    counts_ = (counts_ + (1U << 8 * consumers)) & (2 * kSetBarriers - 1) * 0x01010100U;
    return {stage, (consumers - 1) * kSetBarriers + static_cast<int>(count % kSetBarriers),
            count / kSetBarriers % 2};
  }

 private:
  uint32_t counts_ = 0; /* a byte for each set */
};

template <int kStages>
struct CellPipeline {
  static_assert(kStages <= kSetBarriers);
  Barrier full[kConsumerSets * kSetBarriers], empty[kStages];

  IG_DEVICE void init(int consumer_warps, int producers = 1) {
    IG_UNROLL for (Barrier &barrier : full) ptx::barrier_init(&barrier, producers);
    IG_UNROLL for (Barrier &barrier : empty) ptx::barrier_init(&barrier, consumer_warps);
  }

  /* By a loader's warp. It releases the stage in the place of a consumer that will not. */
  IG_DEVICE void acquire(PipelineState<kStages> state, bool is_for_both) {
    ptx::barrier_wait(&empty[state.stage], state.parity ^ 1U);
    ptx::sync_warp();
    if (!is_for_both && lane_index() < kWarpgroupWarps) ptx::barrier_arrive(&empty[state.stage]);
    ptx::sync_warp();
  }

  IG_DEVICE Barrier *expect(CellPlace place, int bytes) {
    ptx::barrier_arrive_expecting(&full[place.full], bytes);
    return &full[place.full];
  }

  IG_DEVICE void wait_full(CellPlace place) { ptx::barrier_wait(&full[place.full], place.parity); }
  IG_DEVICE void release(CellPlace place) { ptx::barrier_arrive_warp(&empty[place.stage]); }
};

}  // namespace ig::forward
#endif
