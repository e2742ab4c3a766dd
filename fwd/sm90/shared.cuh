/* The sm90 forward's shared memory, through which the producer feeds the consumers. */
#ifndef IG_FWD_SM90_SHARED_CUH
#define IG_FWD_SM90_SHARED_CUH

#include "core/attention/score_terms.cuh"
#include "core/attention/visible_tiles.cuh"
#include "core/sm90/pipeline.cuh"
#include "core/sm90/registers.cuh"
#include "core/sm90/tile.cuh"
#include "fwd/sm90/params.h"

namespace ig::forward {

struct Item {
  int steps; /* 0 ends the block's work */
  int head;
  int first_row; /* negative where the first consumers have no rows */
  Sequence sequence;
  VisibleKeys tiles; /* its blocks are set only in tiers that have them */
  float sink;
  HeadTerms terms;

  /* For tiers without blocks. Rows that see no key still take one step, over a tile that the mask
   * then hides. */
  IG_DEVICE int key_tile(int step) const { return tiles.in_band.at(steps - 1 - step); }
};

/* With blocks, only the producer reads the tile table, and it sends each step's tile along with
 * K. */
struct StepTile {
  int key_tile;
  int is_partial;
};

template <int kDim, int kRows>
struct Shared {
  static constexpr int kConsumers = kRows / kWarpgroupRows;
  static constexpr int kStages = kDim == 64 ? 4 : 2;
  static constexpr int kThreads = RegisterBudget<kConsumers>::kThreads;
  /* The producer writes an item before its Q stage is free, and consumers still read it for their
   * epilogue during the next one. So more items than Q stages are in use. */
  static constexpr int kItems = 8;

  Tile<kWarpgroupRows, kDim> q[2][kConsumers];
  Tile<IG_KEY_TILE, kDim> k[kStages], v[kStages];
  Tile<IG_WARP_ROWS, kDim> o[kConsumers * kWarpgroupWarps];
  Pipeline<2> q_pipeline;
  Pipeline<kStages> k_pipeline, v_pipeline;
  Item items[kItems];
  /* By parity and stage, since a consumer releases K's stage before it has done with this. */
  StepTile step_tiles[2][kStages];
};

}  // namespace ig::forward
#endif
