/* A wide kernel's shared memory. */
#ifndef IG_CORE_SM90_WIDE_SHARED_CUH
#define IG_CORE_SM90_WIDE_SHARED_CUH

#include "core/sm90/pipeline.cuh"
#include "core/sm90/tile.cuh"
#include "core/sm90_wide/steps.cuh"

namespace ig::wide {

constexpr int kComputeWarps = kGroups * kWarpsInGroup;
constexpr int kStagerWarps = kWarpsInGroup - 1;
constexpr int kThreads = (kGroups + 1) * kWarpgroupSize;
constexpr int kItems = 2;
constexpr int kSteps = 4;

using Slab = Tile<IG_WIDE_ROWS, IG_SLAB>;

/* The ring of runs has its length only at run time. */
using RunPlace = RingPlace<IG_WIDE_SLABS>;

IG_DEVICE void advance(RunPlace &place, int stages) {
  if (++place.stage == stages) place = {0, place.lap ^ 1U};
}

/* Stats is what a step brings beside its slabs. */
template <typename Stats>
struct Shared {
  Slab slabs[IG_WIDE_SLABS]; /* the ring, and then the item's own rows */
  Stats stats[kSteps];
  Step steps[kSteps];
  Item items[kItems];
  Walk walk; /* the loader's, which has no registers for it */
  Ring<IG_WIDE_SLABS> run_ring;
  Ring<kSteps> step_ring;
  Ring<kItems> item_ring;
  Ring<1> own_ring;

  IG_DEVICE void init() {
    run_ring.init(kComputeWarps);
    step_ring.init(kComputeWarps);
    item_ring.init(kComputeWarps + kStagerWarps);
    own_ring.init(kComputeWarps, kStagerWarps);
    ptx::fence_barrier_init();
  }
};

}  // namespace ig::wide
#endif
