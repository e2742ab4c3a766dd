/* A pre-pass turns a block mask and key ranges into a table of a kernel's own tiles, so that
 * finding the next visible one is cheap. */
#ifndef IG_CORE_ATTENTION_TILE_TABLE_H
#define IG_CORE_ATTENTION_TILE_TABLE_H

#include <stdalign.h>

#include "core/attention/planes.h"

enum {
  IG_CELL = 64, /* the least rows along a cell's side, and those of the smallest tiles */
  IG_WORD_TILES = 32
};

/* One bit for each of 32 passing tiles. */
typedef struct {
  alignas(16) uint32_t visible; /* the masks may show a score of the pair of tiles */
  uint32_t whole;               /* they show all */
  int32_t before;               /* the visible tiles in the row's earlier words */
  int32_t last;                 /* of those */
} ig_tile_word;

/* A row for each tile of the side that a kernel's items own. It knows nothing of the band. Without
 * key ranges it knows no lengths either, and serves all the sequences that share a block mask. */
typedef struct {
  ig_tile_word *words;            /* NULL: there is neither mask */
  ig_planes planes;               /* in a row, the tile after the last has a bit too */
  int32_t own_rows, passing_rows; /* of a tile */
  /* If not 0, the masks change only between blocks of this size, which hold several tiles. Tiles
   * then share rows: 2 * b is for those within block b, and the next for one that runs on past its
   * end. */
  int32_t shared_block;
} ig_tile_table;

#endif
