/* The sm90 backward's shared memory, through which its threads hand work to each other. */
#ifndef IG_BWD_SM90_SHARED_CUH
#define IG_BWD_SM90_SHARED_CUH

#include "bwd/common/large_rows.cuh"
#include "bwd/common/row_stats.cuh"
#include "bwd/sm90/epilogue.cuh"
#include "bwd/sm90/work.cuh"
#include "core/attention/score_terms.cuh"
#include "core/sm90/pipeline.cuh"
#include "core/sm90/registers.cuh"

namespace ig::backward {

constexpr int kConsumerWarps = kConsumers * kWarpgroupWarps;
constexpr int kThreads = RegisterBudget<kConsumers>::kThreads;
constexpr int kItems = 4;
constexpr int kQueryStages = 3;
constexpr int kGradStages = 2;
constexpr int kDqSplits = 4;

/* What the consumers need to know of a step, beside its statistics. */
struct StepTerms {
  int first_query;
  /* Only in tiers with a table: whether it marks the step as partial, and whether anything
   * hides some of each consumer's. */
  bool is_partial, is_masked[kConsumers];
  HeadTerms head;
  const Lse *large;
};

template <int kDim, int kRows>
struct Shared {
  using KeyTile = Tile<IG_KEY_TILE, kDim>;
  using QueryTile = Tile<kRows, kDim>;
  using Stats = ig_row_stats[kRows / 2];
  static constexpr int kSlabs = KeyTile::kSlabs;
  static_assert(kRows / IG_GRADIENT_TILE_ROWS * kSlabs == kConsumers,
                "a tile of dQ for each consumer");

  /* Which gradient tile of a step's dQ a consumer computes. */
  static IG_DEVICE int dq_slab(int consumer) { return consumer % kSlabs; }
  static IG_DEVICE int dq_row_block(int consumer) { return consumer / kSlabs; }

  KeyTile k, v;
  QueryTile q[kQueryStages], d_o[kGradStages];
  Tile<IG_KEY_TILE, kRows> d_scores[2]; /* transposed */
  Slot slots[kSlots];
  Stats stats[kGradStages];
  /* By parity and stage, so that the producer can write them before dO's stage comes free. */
  StepTerms steps[2][kGradStages];
  Item items[kItems];
  Pipeline<kItems> item_pipeline;
  Pipeline<1> k_pipeline, v_pipeline;
  Pipeline<kQueryStages> q_pipeline;
  Pipeline<kGradStages> d_o_pipeline;
  SlotSignals signals[kSlots];
  /* In tiers with tile tables, the producer reads them for the writers. */
  DqSplit dq_splits[kDqSplits];
  Pipeline<kDqSplits> dq_split_pipeline;
  union {
    /* The producer keeps this here because each acquire of a semaphore empties L1. */
    CachedDescent descent;
    uint32_t arrival; /* of this block, if statistics are deferred. There is then no table */
  };

  IG_DEVICE void init() {
    item_pipeline.init(kConsumerWarps + kSlots);
    k_pipeline.init(kConsumerWarps);
    v_pipeline.init(kConsumerWarps);
    q_pipeline.init(kConsumerWarps);
    d_o_pipeline.init(kConsumerWarps);
    dq_split_pipeline.init(kConsumers);
    IG_UNROLL for (SlotSignals &slot : signals) slot.init();
    ptx::fence_barrier_init();
  }
};

}  // namespace ig::backward
#endif
