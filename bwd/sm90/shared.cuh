/* The sm90 backward's shared memory, through which its threads hand work to each other. */
#ifndef IG_BWD_SM90_SHARED_CUH
#define IG_BWD_SM90_SHARED_CUH

#include "bwd/common/large_rows.cuh"
#include "bwd/common/row_stats.cuh"
#include "bwd/sm90/epilogue.cuh"
#include "bwd/sm90/work.cuh"
#include "core/attention/score_terms.cuh"
#include "core/sm90/pipeline.cuh"

namespace ig::backward {

constexpr int kComputeWarps = kGroups * kWarpsInGroup;
constexpr int kThreads = (kGroups + 1) * kWarpgroupSize;
constexpr int kItems = 4;
constexpr int kQueryStages = 3;
constexpr int kGradStages = 2;
constexpr int kTurns = 4;

/* What the warpgroups need to know of a step, beside its statistics. */
struct StepTerms {
  int first_query;
  /* In the tiers that take blocks: whether they hide some scores, and whether anything hides some
   * of each warpgroup's. */
  bool is_cut, is_masked[kGroups];
  HeadTerms head;
  const Lse *large;
};

template <int kDim, int kRows>
struct Shared {
  using KeyTile = Tile<IG_KEY_TILE, kDim>;
  using QueryTile = Tile<kRows, kDim>;
  using Stats = ig_row_stats[kRows / 2];
  static constexpr int kSlabs = KeyTile::kSlabs;
  static_assert(kRows / IG_PIECE_ROWS * kSlabs == kGroups, "a piece of dQ for each warpgroup");

  /* The piece of a query tile's dQ that a warpgroup computes. */
  static IG_DEVICE int dq_slab(int group) { return group % kSlabs; }
  static IG_DEVICE int dq_row_block(int group) { return group / kSlabs; }

  KeyTile k, v;
  QueryTile q[kQueryStages], d_o[kGradStages];
  Tile<IG_KEY_TILE, kRows> d_scores[2]; /* transposed */
  Slot slots[kSlots];
  Stats stats[kGradStages];
  StepTerms steps[2][kGradStages]; /* by lap, so that they are written before dO comes free */
  Item items[kItems];
  Ring<kItems> item_ring;
  Ring<1> k_ring, v_ring;
  Ring<kQueryStages> q_ring;
  Ring<kGradStages> d_o_ring;
  SlotSignals signals[kSlots];
  /* In the tiers that take blocks, the loader reads the tables for the couriers. */
  Turn turns[kTurns];
  Ring<kTurns> turn_ring;
  /* The producer's. Each acquire of a semaphore empties L1, so the tile table is never found there.
   */
  CachedDescent descent;

  IG_DEVICE void init() {
    item_ring.init(kComputeWarps + kSlots);
    k_ring.init(kComputeWarps);
    v_ring.init(kComputeWarps);
    q_ring.init(kComputeWarps);
    d_o_ring.init(kComputeWarps);
    turn_ring.init(kGroups);
    IG_UNROLL for (SlotSignals &slot : signals) slot.init();
    ptx::fence_barrier_init();
  }
};

}  // namespace ig::backward
#endif
