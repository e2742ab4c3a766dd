/* The items and the shared memory of the fitted wide backward. */
#ifndef IG_BWD_SM90_WIDE_FITTED_SHARED_CUH
#define IG_BWD_SM90_WIDE_FITTED_SHARED_CUH

#include "bwd/common/score_gradient.cuh"
#include "bwd/sm90_wide/params.h"
#include "core/attention/schedule.cuh"
#include "core/sm90_wide/shared.cuh"

namespace ig::wide::fitted {

/* Up to dim 128, the job of dK makes dV too. */
enum JobIndex : int { kDk = IG_WIDE_DK, kDv = IG_WIDE_DV, kDq = IG_WIDE_DQ, kNoJob };

constexpr int kOwnRows = kConsumers * IG_WIDE_ROWS;

/* A step is one of `tiles` in one of the part's heads. An item of dQ has one head. */
struct Item {
  int job;
  int steps;
  WorkPlace place;
  Sequence sequence;
  GroupPart part;
  int first_row;
  BandTiles tiles;
  Span unmasked[kConsumers]; /* among the tiles */

  IG_DEVICE int own_side() const { return job == kDq ? IG_QUERIES : IG_KEYS; }
  IG_DEVICE const Rows &own() const { return job == kDq ? sequence.q : sequence.k; }
  IG_DEVICE int own_head() const { return job == kDq ? part.first_head : part.key_head; }
  IG_DEVICE bool has_work(int consumer) const {
    return steps > 0 && first_row + consumer * IG_WIDE_ROWS < own().count;
  }
};

template <int kDim, int kDimV>
struct Shared {
  static constexpr int kColumns[IG_OPERANDS] = {kDim, kDimV}; /* that the products take */
  static constexpr int kSlabs[IG_OPERANDS] = {kInSlabs<kDim> / IG_SLAB, kInSlabs<kDimV> / IG_SLAB};
  static constexpr int kOwnSlabs = kSlabs[0] + kSlabs[1];
  static constexpr bool kIsNarrow = kDim <= 2 * IG_SLAB;
  /* A step brings a run for each operand, and last the one that its sum takes. Statistics come with
   * Q, and have no barriers of their own: with so few runs, four steps' worth are enough. */
  static constexpr int kRuns =
      kIsNarrow ? 2 * kSteps : (IG_WIDE_SLABS - kConsumers * kOwnSlabs) / kSlabs[0];
  static_assert(kDimV <= kDim && (kIsNarrow || kRuns <= 2 * (kSteps - 1)));
  using Run = Tile<IG_WIDE_ROWS, kInSlabs<kDim>>;

  Run runs[kRuns];
  Slab own[kConsumers][kOwnSlabs]; /* the score operand, and then the value operand */
  backward::ColumnStats<IG_WIDE_ROWS> stats[kSteps];
  Item items[kItems];
  Pipeline<kRuns> run_pipeline;
  Pipeline<kItems> item_pipeline;
  Pipeline<1> own_pipelines[kConsumers];

  static IG_DEVICE int slabs(int operand) {
    return (kInSlabs<kDim> - operand * (kInSlabs<kDim> - kInSlabs<kDimV>)) / IG_SLAB;
  }

  IG_DEVICE void init() {
    run_pipeline.init(kConsumerWarps);
    item_pipeline.init(kConsumerWarps + kWarpgroupWarps - 1);
    IG_UNROLL for (Pipeline<1> &pipeline : own_pipelines) pipeline.init(kWarpgroupWarps);
    ptx::fence_barrier_init();
  }
};

}  // namespace ig::wide::fitted
#endif
