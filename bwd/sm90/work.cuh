/* DqDkDv's work items, and the order in which their splits of each gradient are summed. */
#ifndef IG_BWD_SM90_WORK_CUH
#define IG_BWD_SM90_WORK_CUH

#include "bwd/sm90/params.h"
#include "core/attention/schedule.cuh"
#include "core/attention/visible_tiles.cuh"

namespace ig::backward {

/* One key tile against `heads` query heads. A step is one query tile of one head: tiles
 * descend, so that all causal key tiles start at the same one, and heads ascend within a tile. */
struct Item {
  int steps; /* negative ends the block's work */
  int key_tile;
  int key_head, first_head;
  int part, parts; /* of the GQA group */
  int heads;
  uint32_t heads_reciprocal; /* rounded up, with kReciprocalBits after the point */
  Span query_tiles;
  Sequence sequence;
  /* Only in tiers with a table: the query tiles that the band leaves unmasked for each consumer. */
  Span unmasked[2];

  /* False if the sequence has no such tile, or its group no such part. */
  template <int kRows, bool kSparse>
  IG_DEVICE bool describe(const ig_sm90_backward_params &params, const WorkPlace &place) {
    const Sequence found = Sequence::find(params.geometry, place.sequence);
    const Mask mask = Mask::of(params.geometry, found);
    const Span band = mask.query_tiles(place.tile, kRows);
    const uint32_t own_heads =
        params.item_heads[lesser<int>(tiles_for(found.q.count, kRows), IG_ITEM_STEPS)];
    const int group = place.head_set / params.most_parts;
    const int own_part = place.head_set % params.most_parts;
    const auto own_parts = static_cast<int>(params.group_heads / own_heads);
    if (place.tile * IG_KEY_TILE >= found.k.count || own_part >= own_parts) return false;
    *this = {band.size() * static_cast<int>(own_heads),
             place.tile,
             group,
             group * params.group_heads + own_part * static_cast<int>(own_heads),
             own_part,
             own_parts,
             static_cast<int>(own_heads),
             ((1U << kReciprocalBits) + own_heads - 1) / own_heads,
             band,
             found};
    if (kSparse && params.tables[IG_KEYS].words != nullptr) steps = tiles(params).count();
    IG_UNROLL for (int half = 0; kSparse && half < 2; half++) {
      constexpr int kKeys = IG_KEY_TILE / 2;
      unmasked[half] = mask.unmasked_query_tiles((2 * place.tile + half) * kKeys, kKeys, kRows);
    }
    return true;
  }

  /* An item with a table has one head. */
  IG_DEVICE VisibleQueries tiles(const ig_sm90_backward_params &params) const {
    return {{0, query_tiles},
            TileRow::of(params.tables[IG_KEYS], sequence.index, sequence.k, first_head, key_tile)};
  }

  struct Step {
    int query_tile, head;
  };

  /* A division at each step would hold up the producer and the writers. The product is exact, since
   * an item of several heads has few steps, and it fits in 32 bits for an item of one. */
  static constexpr int kReciprocalBits = 14;
  static_assert(IG_ITEM_STEPS * IG_ITEM_STEPS <= 1 << kReciprocalBits);
  static_assert(IG_MAX_SEQLEN / IG_GRADIENT_TILE_ROWS <= 1 << (32 - kReciprocalBits));

  IG_DEVICE Step step(int index) const {
    const auto back = static_cast<int>(index * heads_reciprocal >> kReciprocalBits);
    return {query_tiles.end - 1 - back, first_head + index - back * heads};
  }
};

/* Where a step's split of dQ comes in the sum of its query tile: its rank, among that many. */
struct DqSplit {
  Item::Step step;
  int rank, splits;

  template <int kRows>
  static IG_DEVICE DqSplit of(const ig_geometry &geometry, const Item &item, Item::Step step,
                              TileRow row) {
    const BandTiles in_band =
        Mask::of(geometry, item.sequence).key_tiles(step.query_tile * kRows, kRows);
    const auto among = [&](VisibleKeys seen) {
      return DqSplit{step, seen.rank_of(item.key_tile), seen.count()};
    };
    /* Testing for a table here, once, spares a test before each load from it. */
    const VisibleKeys tiles = {in_band, row};
    return tiles.has_table() ? among(tiles) : among({in_band, {}});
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
