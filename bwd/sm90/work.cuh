/* DqDkDv's work items, and the order in which their splits of each gradient are summed. */
#ifndef IG_BWD_SM90_WORK_CUH
#define IG_BWD_SM90_WORK_CUH

#include "bwd/sm90/params.h"
#include "core/attention/group_parts.cuh"
#include "core/attention/schedule.cuh"
#include "core/attention/visible_tiles.cuh"

namespace ig::backward {

/* One key tile against some query heads. A step is one query tile of one head. Under a mask, tiles
 * descend, so that all causal key tiles start at the same one, and heads ascend within a tile.
 * Without one, heads ascend and within each the tiles, as in the wide kernels. */
struct Item {
  int steps; /* negative ends the block's work */
  int key_tile;
  GroupPart part;
  int run;                 /* the steps of one tile, or of one head */
  uint32_t run_reciprocal; /* rounded up, with kReciprocalBits after the point */
  Span query_tiles;
  Sequence sequence;
  /* Only in tiers with a table: the query tiles that the band leaves unmasked for each consumer. */
  Span unmasked[2];

  /* False if the sequence has no such tile, or its group no such part. `turn` counts the
   * stretches that the block has taken on this ticket. */
  template <int kRows, bool kSparse>
  IG_DEVICE bool describe(const ig_sm90_backward_params &params, const WorkPlace &place, int turn) {
    const Sequence found = Sequence::find(params.geometry, place.sequence);
    const Mask mask = Mask::of(params.geometry, found);
    GroupPart own =
        GroupPart::of(params.parts, found.q.count, place.head_set / params.parts.most_parts,
                      place.head_set % params.parts.most_parts + turn);
    const Span band = own.cut<kRows>(params.parts.stretches, found.k, found.q,
                                     mask.query_tiles(place.tile, kRows));
    own.pair_up(params.parts, band.size());
    if (place.tile * IG_KEY_TILE >= found.k.count || !own.exists()) return false;
    const uint32_t each = params.ascends != 0 ? greater(band.size(), 1) : own.heads;
    const bool is_one_run = params.ascends != 0 && own.heads == 1;
    *this = {band.size() * own.heads,
             place.tile,
             own,
             static_cast<int>(each),
             is_one_run ? 0 : ((1U << kReciprocalBits) + each - 1) / each,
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
    return {
        {0, query_tiles},
        TileRow::of(params.tables[IG_KEYS], sequence.index, sequence.k, part.first_head, key_tile)};
  }

  struct Step {
    int query_tile, head;
  };

  /* A division at each step would hold up the producer and the writers. The product is exact, since
   * an item of several heads has few steps, and it fits in 32 bits for an item of one. */
  static constexpr int kReciprocalBits = 14;
  static_assert(2 * IG_ITEM_STEPS * IG_ITEM_STEPS <= 1 << kReciprocalBits);
  static_assert(IG_MAX_SEQLEN / IG_GRADIENT_TILE_ROWS <= 1 << (32 - kReciprocalBits));

  IG_DEVICE Step step(const ig_sm90_backward_params &params, int index) const {
    const auto runs = static_cast<int>(index * run_reciprocal >> kReciprocalBits);
    const int within = index - runs * run;
    if (params.ascends != 0) return {query_tiles.begin + within, part.first_head + runs};
    return {query_tiles.end - 1 - runs, part.first_head + within};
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
