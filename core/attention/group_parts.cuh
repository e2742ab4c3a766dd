/* The query heads that an item of the backward takes. */
#ifndef IG_CORE_ATTENTION_GROUP_PARTS_CUH
#define IG_CORE_ATTENTION_GROUP_PARTS_CUH

#include "core/attention/group_parts.h"
#include "core/device/integers.cuh"

namespace ig {

struct GroupPart {
  int key_head, first_head, heads;
  int rank, count; /* among the group's parts */

  static IG_DEVICE GroupPart of(const ig_group_parts &parts, int queries, int group, int rank) {
    const int tiles = (queries + (1 << parts.tile_bits) - 1) >> parts.tile_bits;
    const int heads = parts.item_heads[lesser<int>(tiles, IG_MOST_TILES)];
    const int count = tiles_for(parts.group_heads, heads);
    const int first = lesser(rank, count - 1) * heads;
    return {group, group * parts.group_heads + first, lesser(heads, parts.group_heads - first),
            rank, count};
  }

  IG_DEVICE bool exists() const { return rank < count; }
};

}  // namespace ig
#endif
