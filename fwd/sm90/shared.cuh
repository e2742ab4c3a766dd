/* The sm90 forward's shared memory, through which the producer feeds the consumers. */
#ifndef IG_FWD_SM90_SHARED_CUH
#define IG_FWD_SM90_SHARED_CUH

#include "core/attention/score_terms.cuh"
#include "core/attention/visible_tiles.cuh"
#include "core/sm90/pipeline.cuh"
#include "core/sm90/tile.cuh"
#include "fwd/sm90/params.h"

namespace ig::forward {

struct Item {
  int steps; /* 0 ends the block's work */
  int head;
  int first_row; /* negative where the first warpgroups have no rows */
  Sequence sequence;
  BandTiles in_band;
  float sink;
  HeadTerms terms;
  TileRow blocks; /* only in the tiers that take blocks */

  IG_DEVICE VisibleKeys tiles() const { return {in_band, blocks}; }

  /* Without blocks. Rows that see no key still take a step, over a tile that the mask then hides.
   */
  IG_DEVICE int key_tile(int step) const { return in_band.at(steps - 1 - step); }
};

/* In the tiers that take blocks, a step's key tile comes with its K. */
struct Stop {
  int key_tile;
  int is_cut;
};

template <int kDim, int kRows>
struct Shared {
  static constexpr int kGroups = kRows / kWarpgroupRows;
  static constexpr int kStages = kDim == 64 ? 4 : 2;
  static constexpr int kThreads = (kGroups + 1) * kWarpgroupSize;
  /* An item is written before its Q stage is free, and read until the next one's is released. */
  static constexpr int kItems = 8;

  Tile<kWarpgroupRows, kDim> q[2][kGroups];
  Tile<IG_KEY_TILE, kDim> k[kStages], v[kStages];
  Tile<IG_WARP_ROWS, kDim> o[kGroups * kWarpsInGroup];
  Ring<2> q_ring;
  Ring<kStages> k_ring, v_ring;
  Item items[kItems];
  Stop stops[2][kStages]; /* by lap, since K's stage is released while its stop is still in use */
};

}  // namespace ig::forward
#endif
