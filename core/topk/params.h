/* What the host passes to every kernel of top-k attention. See docs/internals/top-k.md. */
#ifndef IG_CORE_TOPK_PARAMS_H
#define IG_CORE_TOPK_PARAMS_H

#include "core/attention/operands.h"

enum {
  IG_SLOT_TILE = 64,  /* slots that pass at a step */
  IG_PART_HEADS = 64, /* of a GQA group, in one item on Hopper */
  IG_WARP_HEADS = 16, /* the same in one item of the portable kernels */
  IG_TOPK_THREADS = 128
};

/* The queries that a launch takes: the same rows of some planes. A plane is one KV head of one
 * entry of q's batch axis. */
typedef struct {
  uint32_t first_plane, planes;
  int32_t first_row, rows;
  /* Unless this is 0, sequences are cut into blocks of so many queries, and a wave has whole blocks
   * that start in its rows: those that also end there, or with `overhangs` the one that does not.
   */
  int32_t block_rows, overhangs;
} ig_wave;

typedef struct {
  ig_tensor operands[IG_SIDES][IG_OPERANDS]; /* with rows aligned to 16 bytes */
  ig_tensor ids;
  ig_geometry geometry;
  ig_score_terms terms;
  ig_pages pages;
  uint32_t *faults; /* or NULL, where another kernel reports bad ids */
  int32_t slots;
  int32_t group; /* the GQA ratio */
  ig_wave wave;
} ig_topk_inputs;

#endif
