/* How the host describes an attention call's sequences and mask to its kernels. */
#ifndef IG_CORE_ATTENTION_GEOMETRY_H
#define IG_CORE_ATTENTION_GEOMETRY_H

#include "core/base/problem.h"

enum {
  IG_KEY_TILE = 128, /* keys in an sm90 tile; tiles start at a sequence's first key */
  IG_SLAB = 64,      /* columns in a TMA box */
  IG_WARP_ROWS = 16, /* rows of a matrix product that one warp holds */
  IG_NO_BOUND = 4 * IG_MAX_SEQLEN,
  IG_ROW_KERNEL_THREADS = 1024 /* in a block of the kernels that only move rows */
};

typedef enum { IG_QUERIES, IG_KEYS, IG_SIDES } ig_side;

/* A sequence's checked rows along the tensors' row axis. Starts never decrease. */
typedef struct {
  int32_t start[IG_SIDES], count[IG_SIDES];
} ig_sequence_rows;

typedef struct {
  const ig_sequence_rows *table; /* NULL: each sequence has all the rows of a batch entry */
  int32_t packed;
  int32_t sequences, heads_q, heads_k;
  int32_t max_q, max_k; /* no sequence is longer */
  int32_t
      rows[IG_SIDES]; /* the tensors' row axes; for paged keys, the rows of a sequence's table */
  /* Query i sees key j if j - i <= high, and j - i >= low or j < sink_keys. With `bottom_right`,
   * both bounds move by the sequence's keys less its queries. */
  int32_t low, high, sink_keys;
  int32_t bottom_right;
} ig_geometry;

#endif
