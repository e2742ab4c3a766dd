/* How the host describes an attention call's sequences, mask and work order to its kernels. */
#ifndef IG_CORE_GEOMETRY_H
#define IG_CORE_GEOMETRY_H

#include "core/problem.h"

enum {
  IG_KEY_TILE = 128, /* keys in a tile; tiles start at a sequence's first key */
  IG_SLAB = 64,      /* columns in a TMA box */
  IG_WARP_ROWS = 16, /* rows of a matrix product that one warp holds */
  IG_NO_BOUND = 4 * IG_MAX_SEQLEN
};

typedef struct {
  int32_t sequences, heads_q, heads_k;
  int32_t max_q, max_k;
  /* Query i sees key j if j - i <= high, and j - i >= low or j < sink_keys. With `bottom_right`,
   * both bounds move by the sequence's keys less its queries. */
  int32_t low, high, sink_keys;
  int32_t bottom_right;
} ig_geometry;

/* Work items are (lane, tile) pairs, a lane being one head of one sequence. Lanes go in groups, and
 * a group takes tile 0 of each of its lanes, then tile 1, and so on. Small groups stay in L2; the
 * last group may be larger, so that all blocks end on short items. */
typedef struct {
  uint32_t lanes, tiles;
  uint32_t group, last_group;
} ig_work_order;

#endif
