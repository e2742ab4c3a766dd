/* The sm90 forward's shared memory, through which the producer feeds the consumers. */
#ifndef IG_FWD_SM90_SHARED_CUH
#define IG_FWD_SM90_SHARED_CUH

#include "core/attention/key_splits.cuh"
#include "core/attention/pages.cuh"
#include "core/attention/score_terms.cuh"
#include "core/attention/segments.cuh"
#include "core/attention/visible_tiles.cuh"
#include "core/sm90/pipeline.cuh"
#include "core/sm90/registers.cuh"
#include "core/sm90/tile.cuh"
#include "fwd/sm90/params.h"

namespace ig::forward {

struct Item {
  int steps;        /* 0 ends the block's work */
  int own_steps[3]; /* for each consumer; negated if it has no rows here */
  int head, key_head;
  int first_query; /* negative where the first consumers have no rows */
  int first_rank;  /* among the band's tiles */
  /* Its rows see no key. It still takes one step, on whatever the stages hold. */
  int is_blank;
  int is_staged;    /* O leaves through shared memory, in boxes */
  int streams_keys; /* no other item reads them */
  Sequence sequence;
  Parts parts;
  ShownKeys shown;   /* only with pages */
  VisibleKeys tiles; /* its row is set only in tiers with a table */
  /* For each consumer, the steps that the band leaves unmasked. In a tier with a table, the key
   * tiles. */
  Span unmasked[3];
  float sink; /* unless heads are packed */
  HeadTerms terms;

  /* For tiers without a table. */
  IG_DEVICE int key_tile(int step) const { return tiles.in_band.at(first_rank + step); }

  /* A row among all the consumers'. The rows that packing leaves over get a head past the last. */
  IG_DEVICE HeadRow at(const ig_packing &packing, int consumer, int row) const {
    const int own = row * packing.inverse >> IG_PACKING_BITS;
    return {head + own, first_query + (consumer - own) * packing.queries + row};
  }
};

/* Only the loaders read the tile table, and K's first sends each step's tile
 * along. */
struct StepTile {
  int key_tile;
  int is_partial;
};

/* A warp's own memory. What its earlier segments gave is dead by the time that it stages O. */
template <int kDim>
union WarpMemory {
  static constexpr int kQuads = 8;

  Tile<IG_WARP_ROWS, kDim> o;
  Quad earlier[kQuads][kWarpSize];
};

template <int kDim, int kRows>
struct Shared {
  static constexpr int kConsumers = kRows / kWarpgroupRows;
  static constexpr int kWarps = kConsumers * kWarpgroupWarps;
  static constexpr int kStages = kDim == 64 ? 4 : 2;
  static constexpr int kThreads = RegisterBudget<kConsumers>::kThreads;
  /* The producer writes an item before its Q stage is free, and consumers still read it for their
   * epilogue during the next one. So more items than Q stages are in use. */
  static constexpr int kItems = 8;
  static constexpr int kQArrivals = 2; /* as the loads start, and once the item is whole */

  Tile<kWarpgroupRows, kDim> q[2][kConsumers];
  Tile<IG_KEY_TILE, kDim> tiles[IG_OPERANDS][kStages]; /* K and V */
  WarpMemory<kDim> warps[kWarps];
  Pipeline<2> q_pipeline;
  Pipeline<kStages> pipelines[IG_OPERANDS];
  Barrier described[kItems]; /* the loaders may read the item */
  Barrier next_item_due;
  Barrier tail_barrier; /* for the last tile of a transposed V */
  Item items[kItems];
  /* By parity and stage, since a consumer releases K's stage before it has done with this. */
  StepTile step_tiles[2][kStages];

  IG_DEVICE Pipeline<kStages> &k_pipeline() { return pipelines[IG_SCORE_OPERAND]; }
  IG_DEVICE Pipeline<kStages> &v_pipeline() { return pipelines[IG_VALUE_OPERAND]; }
  IG_DEVICE Tile<IG_KEY_TILE, kDim> &k(int stage) { return tiles[IG_SCORE_OPERAND][stage]; }
  IG_DEVICE Tile<IG_KEY_TILE, kDim> &v(int stage) { return tiles[IG_VALUE_OPERAND][stage]; }

  /* By the whole block, whose warps share out the barriers. It must then sync. */
  IG_DEVICE void init(int key_loaders) {
    const int warp = warp_index();
    if (warp == 1 && ptx::elect_one()) {
      q_pipeline.init(kWarps, kQArrivals);
      k_pipeline().init(kWarps, key_loaders);
      ptx::barrier_init(&next_item_due, 1);
    }
    if (warp == 2 && ptx::elect_one()) {
      v_pipeline().init(kWarps);
      ptx::barrier_init(&tail_barrier, 1);
    }
    if (warp == 3 && ptx::elect_one()) {
      IG_UNROLL for (Barrier &barrier : described) ptx::barrier_init(&barrier, 1);
    }
    ptx::fence_barrier_init();
  }
};

}  // namespace ig::forward
#endif
