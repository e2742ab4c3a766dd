/* How the backward on Hopper cuts a GQA group into parts, each with items of its own. Their dK and
 * dV are summed by ascending part. The parts of a group of one head are its stretches. */
#ifndef IG_CORE_ATTENTION_GROUP_PARTS_H
#define IG_CORE_ATTENTION_GROUP_PARTS_H

#include "core/attention/stretches.h"

/* An item takes more heads of a GQA group while it stays within this many steps. Longer items would
 * leave multiprocessors idle in a small call, and each part costs about two steps. */
enum { IG_ITEM_STEPS = 32, IG_MOST_TILES = IG_ITEM_STEPS + 1 };
/* Under a causal mask, a key tile that meets at most this many query tiles takes heads in pairs. */
enum { IG_PAIRED_TILES = IG_ITEM_STEPS / 2 };

/* A head set is one of the `most_parts` parts of a group. A sequence with fewer parts leaves the
 * last head sets of each group empty. */
typedef struct {
  int32_t group_heads; /* the GQA ratio */
  int32_t most_parts;  /* which the longest sequence has */
  int32_t tile_bits;   /* a step has 2 ^ tile_bits queries */
  int32_t has_pairs;   /* the mask is causal, so each key tile decides that for itself */
  ig_stretches stretches;
  /* The heads in an item, by its sequence's query tiles; the last serves longer sequences too. None
   * exceeds the one before. A group's first part has what is left, since it ends early and waits
   * for no other. */
  uint8_t item_heads[IG_MOST_TILES + 1];
} ig_group_parts;

#endif
