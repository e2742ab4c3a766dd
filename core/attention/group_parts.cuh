/* The query heads that an item of the backward takes, or its stretch of one head. */
#ifndef IG_CORE_ATTENTION_GROUP_PARTS_CUH
#define IG_CORE_ATTENTION_GROUP_PARTS_CUH

#include "core/attention/group_parts.h"
#include "core/attention/sequence.cuh"
#include "core/attention/span.cuh"

namespace ig {

struct GroupPart {
  int key_head, first_head, heads;
  int rank, count; /* among the group's parts */

  static IG_DEVICE GroupPart of(const ig_group_parts &parts, int queries, int group, int rank) {
    const int tiles = (queries + (1 << parts.tile_bits) - 1) >> parts.tile_bits;
    const int heads = parts.item_heads[lesser<int>(tiles, IG_MOST_TILES)];
    const int count = tiles_for(parts.group_heads, heads);
    const int end = parts.group_heads - greater(count - 1 - rank, 0) * heads;
    const int first = greater(end - heads, 0);
    return {group, group * parts.group_heads + first, end - first, rank, count};
  }

  /* Where each part has one head, every second one also takes the head before, whose part then does
   * not exist. So the item still follows all that hold its heads at earlier key tiles. */
  IG_DEVICE void pair_up(const ig_group_parts &parts, int query_tiles) {
    if (parts.has_pairs == 0 || count != parts.group_heads || query_tiles > IG_PAIRED_TILES) return;
    const bool is_second = exists() && (count - rank) % 2 != 0;
    if (rank > 0) {
      first_head--;
      heads++;
    }
    count = tiles_for(count, 2);
    rank = is_second ? rank / 2 : count;
  }

  /* For the only part of one head, whose `tiles` are all those of the passing rows. It becomes the
   * stretch of its rank, and returns that one's tiles. Stretches end at whole key tiles, so that
   * they are the same for any kTileRows. */
  template <int kTileRows>
  IG_DEVICE Span cut(ig_stretches stretches, const Rows &own, const Rows &passing, Span tiles) {
    if (stretches.most < 2) return tiles;
    count = ig_stretches_for(own.count, passing.count);
    const int each =
        tiles_for(tiles_for(passing.count, IG_KEY_TILE), count) * (IG_KEY_TILE / kTileRows);
    return {rank * each, lesser((rank + 1) * each, tiles.end)};
  }

  IG_DEVICE bool exists() const { return rank < count; }

  /* Whether the block that has drawn this part takes the next one too. */
  IG_DEVICE bool goes_on(ig_stretches stretches) const {
    return stretches.in_turn != 0 && rank + 1 < count;
  }
};

}  // namespace ig
#endif
