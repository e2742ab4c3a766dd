/* DqDkDv's work items, and the order in which their splits of each gradient are summed. */
#ifndef IG_BWD_SM90_WORK_CUH
#define IG_BWD_SM90_WORK_CUH

#include "bwd/sm90/params.h"
#include "core/attention/schedule.cuh"
#include "core/attention/visible_tiles.cuh"

namespace ig::backward {

/* One key tile against `item_heads` query heads. A step is one query tile of one head: tiles
 * descend, so that all causal key tiles start at the same one, and heads ascend within a tile. */
struct Item {
  int steps; /* negative ends the block's work */
  int key_tile;
  int key_head, first_head;
  int part; /* of the GQA group */
  Span query_tiles;
  Sequence sequence;
  /* Only in tiers with blocks: the query tiles that the band leaves unmasked for each consumer. */
  Span unmasked[2];

  /* False if the sequence has no such tile. */
  template <int kRows, bool kSparse>
  IG_DEVICE bool describe(const ig_sm90_backward_params &params, const WorkPlace &place) {
    const Sequence found = Sequence::find(params.geometry, place.sequence);
    const Mask mask = Mask::of(params.geometry, found);
    const Span band = mask.query_tiles(place.tile, kRows);
    const bool exists = place.tile * IG_KEY_TILE < found.k.count;
    *this = {band.size() * params.item_heads,
             place.tile,
             place.head_set / params.group_parts,
             place.head_set * params.item_heads,
             place.head_set % params.group_parts,
             band,
             found};
    if (kSparse && exists && params.tables[IG_KEYS].words != nullptr) {
      steps = tiles(params).count();
    }
    IG_UNROLL for (int half = 0; kSparse && half < 2; half++) {
      constexpr int kKeys = IG_KEY_TILE / 2;
      unmasked[half] = mask.unmasked_query_tiles((2 * place.tile + half) * kKeys, kKeys, kRows);
    }
    return exists;
  }

  /* An item with a block mask has one head. */
  IG_DEVICE VisibleQueries tiles(const ig_sm90_backward_params &params) const {
    return {{0, query_tiles},
            TileRow::of(params.tables[IG_KEYS], sequence.index, first_head, key_tile)};
  }

  struct Step {
    int query_tile, head;
  };

  IG_DEVICE Step step(int index, int item_heads) const {
    const auto back =
        static_cast<int>(static_cast<uint32_t>(index) / static_cast<uint32_t>(item_heads));
    return {query_tiles.end - 1 - back, first_head + index - back * item_heads};
  }
};

/* Where a step's split of dQ comes in the sum of its query tile: its rank, among that many. */
struct DqSplit {
  Item::Step step;
  int rank, splits;

  template <int kRows>
  static IG_DEVICE DqSplit of(const ig_geometry &geometry, const Item &item, Item::Step step,
                              TileRow blocks) {
    const BandTiles in_band =
        Mask::of(geometry, item.sequence).key_tiles(step.query_tile * kRows, kRows);
    const auto among = [&](VisibleKeys seen) {
      return DqSplit{step, seen.rank_of(item.key_tile), seen.count()};
    };
    /* Testing for a block mask here, once, spares a test before each load from its table. */
    const VisibleKeys tiles = {in_band, blocks};
    return tiles.has_blocks() ? among(tiles) : among({in_band, {}});
  }
};

/* An item's split of a gradient tile. A tile's splits are added by rank: ascending key tiles for
 * dQ, and ascending parts of the GQA group for dK and dV. Both ascend with the ticket, so a block
 * waits only on items that were drawn before its own. */
struct GradientTile {
  int gradient; /* IG_DQ, IG_DK or IG_DV */
  int head, slab, first_row;
  int rank, splits;
};

}  // namespace ig::backward
#endif
