/* DqDkDv's work items, and the order in which their splits of each gradient are summed. */
#ifndef IG_BWD_WORK_CUH
#define IG_BWD_WORK_CUH

#include "bwd/scratch.cuh"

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

  template <int kRows>
  static IG_DEVICE Item of(const ig_dq_dk_dv_params &params, uint32_t ticket) {
    const WorkPlace place = place_of(params.order, ticket);
    const int sequence_lanes = params.geometry.heads_k * params.group_parts;
    const int lane = place.lane % sequence_lanes;
    Item item;
    item.sequence = Sequence::find(params.geometry, place.lane / sequence_lanes);
    item.key_tile = place.tile;
    item.key_head = lane / params.group_parts;
    item.part = lane % params.group_parts;
    item.first_head = lane * params.item_heads;
    item.query_tiles = Mask::of(params.geometry, item.sequence).query_tiles(place.tile, kRows);
    item.steps = item.query_tiles.size() * params.item_heads;
    return item;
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

/* An item's split of up to 64 rows of one slab of a gradient. The splits of a piece are added by
 * rank: ascending key tiles for dQ, and ascending parts for dK and dV. Both ascend with the ticket,
 * so a block waits only on items that were drawn before its own. */
struct Piece {
  int gradient; /* IG_DQ, IG_DK or IG_DV */
  int head, slab, first_row;
  int rank, splits;
};

}  // namespace ig::backward
#endif
