/* Folds the parts that a forward's key splits have left. */
#ifndef IG_FWD_MERGE_MERGE_SPLITS_H
#define IG_FWD_MERGE_MERGE_SPLITS_H

#include "fwd/common/family.h"

enum {
  IG_MERGE_SPLITS_THREADS = 128,
  IG_MERGE_SPLITS_BLOCKS = 4 /* on a multiprocessor */
};

typedef struct {
  ig_forward_outputs outputs;
  ig_key_splits splits;
  ig_geometry geometry;
  float keep_scale;
} ig_merge_splits_params;

/* After the family's kernel. It does nothing if no sequence can have been split. */
ig_status ig_merge_splits(ig_attention_plan *plan);

#endif
