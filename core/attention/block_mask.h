/* How the host describes a block mask to the kernels. A pre-pass turns the caller's blocks, of any
 * size, into a table of a kernel's own tiles, so that finding the next visible one is cheap. */
#ifndef IG_CORE_ATTENTION_BLOCK_MASK_H
#define IG_CORE_ATTENTION_BLOCK_MASK_H

#include <stdalign.h>

#include "core/attention/geometry.h"

typedef struct {
  ig_tensor mask;         /* may be absent */
  int32_t size[IG_SIDES]; /* up to IG_MAX_SEQLEN */
} ig_blocks;

enum { IG_WORD_TILES = 32 };

/* One bit for each of 32 passing tiles. */
typedef struct {
  alignas(16) uint32_t visible; /* some block under the pair of tiles is visible */
  uint32_t whole;               /* all are */
  int32_t before;               /* the visible tiles in the row's earlier words */
  int32_t last;                 /* of those */
} ig_tile_word;

/* A row for each tile of the side that a kernel's items own. It knows nothing of the lengths and
 * the band, so it serves all the sequences and heads that share a mask. */
typedef struct {
  ig_tile_word *words; /* NULL: there is no block mask */
  int64_t sequence_stride, head_stride;
  int32_t row_words;              /* the tile after the last has a bit too */
  int32_t own_rows, passing_rows; /* of a tile */
  /* If not 0, the size of blocks that hold many tiles. Tiles then share rows: 2 * b is for those
   * within block b, and the next for one that runs on past its end. */
  int32_t shared_block;
} ig_tile_table;

typedef struct {
  ig_tile_table table;
  ig_blocks blocks;
  int32_t own_side;
  int32_t own_length, passing_length; /* max_seqlen as given, so that no word follows the batch */
  int32_t plane_rows;
  int64_t table_rows;
} ig_tile_table_params;

#endif
