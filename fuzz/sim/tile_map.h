/* The simulator's TMA descriptors. */
#ifndef IG_FUZZ_SIM_TILE_MAP_H
#define IG_FUZZ_SIM_TILE_MAP_H

#include "core/device/launch.h"

namespace ig::sim {

struct TileMap {
  static constexpr uint64_t kMark = 0x70616d20656c6974;
  uint64_t mark;
  ig_tile_map_shape shape;
};

static_assert(sizeof(TileMap) <= sizeof(ig_tile_map));

}  // namespace ig::sim
#endif
