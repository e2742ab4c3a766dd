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
#include "fwd/sm90/cell_pipeline.cuh"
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

/* An item of the forward by cells. Its `steps` are 1, and `unmasked` counts cells. */
struct CellItem : Item {
  Span cells; /* from the start of a segment */
  VisibleKeys own_cells[2];

  IG_DEVICE TileBits seen(int consumer, Span segment) const {
    return own_cells[consumer].word(segment.begin / IG_WORD_TILES, segment);
  }
};

IG_DEVICE uint32_t uniform_bits(uint32_t bits) { return ptx::shuffle(bits, 0); }

IG_DEVICE int segment_cells(const ig_key_splits &splits) {
  static_assert(1 << IG_SEGMENT_BITS == IG_WORD_TILES * IG_CELL, "a segment lies in one word");
  return (1 << splits.segment_bits) / IG_CELL;
}

/* Only the loaders read the tile table, and K's first sends each step's tile along. */
struct StepTile {
  int key_tile;
  int is_partial;
};

/* A warp's own memory. What its earlier segments gave is dead by the time that it stages O. */
template <int kDimV>
union WarpMemory {
  static constexpr int kQuads = 8;
  static constexpr int kStaged = kDimV < 2 * IG_SLAB ? kDimV : 2 * IG_SLAB; /* columns of O */

  Tile<IG_WARP_ROWS, kInSlabs<kStaged>> o;
  Quad earlier[kQuads][kWarpSize];
};

/* Stands for a buffer that some kernels lack. */
struct Nothing {};

/* The products take kQDim columns of Q and K, and kVDim of V. kRows are those of a tile. With
 * IG_CELL, each of two consumers has tiles of its own. */
template <int kQDim, int kVDim, int kRows>
struct Shared {
  static constexpr int kDim = kQDim, kDimV = kVDim;
  static constexpr bool kByCells = kRows == IG_CELL;
  /* Such a kernel has the wide family's bits, and so its tiles of 64 keys and its slack. */
  static constexpr bool kIsWide = kDim > 2 * IG_SLAB;
  template <typename Element>
  static constexpr int kSlackBits = kIsWide ? kUsualSlackBits : kSm90SlackBits<Element>;
  /* With so few keys, reading Q would take all of shared memory's bandwidth. So its first columns
   * are held in registers, as many as fit, and need only one stage. */
  static constexpr int kHeld = !kIsWide ? 0 : (kDimV > 192 ? 2 * IG_SLAB : kDim);
  static constexpr int kConsumers = kByCells ? 2 : kRows / kWarpgroupRows;
  static constexpr int kWarps = kConsumers * kWarpgroupWarps;
  /* By cells, the consumers can drift as far apart as the stages allow, so Q gives up one. */
  static constexpr int kQStages = kByCells && kDim > 64 ? 1 : 2;
  static constexpr int kStages =
      kByCells ? (kDim == 64 ? 8 : 5) : (kDim == 64 ? 4 : (kInSlabs<kDim> == 192 ? 3 : 2));
  /* The widest head leaves the warps no memory of their own. O then leaves through the two parts
   * of Q's, which the producer gets back a step later. */
  static constexpr bool kHasWarpMemory = kDim < 256;
  static constexpr int kEarlierQuads = kHasWarpMemory ? WarpMemory<kDimV>::kQuads : 0;
  static constexpr int kThreads = RegisterBudget<kConsumers>::kThreads;
  /* The producer writes an item before its Q stage is free, and consumers still read it for their
   * epilogue during the next one. So more items than Q stages are in use. */
  static constexpr int kItems = 8;
  static constexpr int kQArrivals = 2; /* as the loads start, and once the item is whole */

  static constexpr int kKeys = kByCells || kIsWide ? IG_CELL : int{IG_KEY_TILE}; /* in a stage */
  using KeyTile = Tile<kKeys, kInSlabs<kDim>>;
  template <int kColumns>
  using QTile =
      std::conditional_t<kColumns == 0, Nothing, Tile<kWarpgroupRows, kInSlabs<kColumns>>>;
  using KeyPipeline = std::conditional_t<kByCells, CellPipeline<kStages>, Pipeline<kStages>>;
  using Work = std::conditional_t<kByCells, CellItem, Item>;

  KeyTile tiles[IG_OPERANDS][kStages]; /* K and V */
  QTile<kDim - kHeld> q[kQStages][kConsumers];
  std::conditional_t<kHasWarpMemory, WarpMemory<kDimV>, Nothing> warps[kWarps];
  QTile<kHeld> held_q[kConsumers];
  Pipeline<kQStages> q_pipeline;
  KeyPipeline pipelines[IG_OPERANDS];
  Barrier described[kItems]; /* the loaders may read the item */
  Barrier next_item_due;
  Barrier held_q_read;
  Barrier tail_barrier; /* for the last tile of a transposed V */
  Work items[kItems];
  /* By parity and stage, since a consumer releases K's stage before it has done with this. */
  StepTile step_tiles[2][kStages];

  IG_DEVICE KeyPipeline &k_pipeline() { return pipelines[IG_SCORE_OPERAND]; }
  IG_DEVICE KeyPipeline &v_pipeline() { return pipelines[IG_VALUE_OPERAND]; }
  IG_DEVICE KeyTile &k(int stage) { return tiles[IG_SCORE_OPERAND][stage]; }
  IG_DEVICE KeyTile &v(int stage) { return tiles[IG_VALUE_OPERAND][stage]; }

  /* By the whole block, whose warps share out the barriers. It must then sync. */
  IG_DEVICE void init(int key_loaders) {
    const int warp = warp_index();
    if (warp == 1 && ptx::elect_one()) {
      q_pipeline.init(kWarps, kQArrivals);
      k_pipeline().init(kWarps, key_loaders);
      ptx::barrier_init(&next_item_due, kByCells ? int{IG_OPERANDS} : 1);
    }
    if (warp == 2 && ptx::elect_one()) {
      v_pipeline().init(kWarps);
      ptx::barrier_init(&tail_barrier, 1);
      if constexpr (kHeld > 0) ptx::barrier_init(&held_q_read, kWarps);
    }
    if (warp == 3 && ptx::elect_one()) {
      IG_UNROLL for (Barrier &barrier : described) ptx::barrier_init(&barrier, 1);
    }
    ptx::fence_barrier_init();
  }
};

}  // namespace ig::forward
#endif
