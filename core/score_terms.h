/* How the host describes to the kernels what turns a dot product into a weight. */
#ifndef IG_CORE_SCORE_TERMS_H
#define IG_CORE_SCORE_TERMS_H

#include "isograd.h"

typedef struct {
  uint64_t seed, offset;
  const int64_t *rng; /* or NULL */
  int64_t rng_stride;
  uint32_t threshold; /* 0 keeps everything */
  float keep_scale;   /* 1 / (1 - dropout) */
} ig_dropout;

typedef struct {
  float scale_log2; /* below the full tier, whose logits are in natural units */
  float scale;      /* over the softcap, if there is one */
  float softcap;
  int32_t bias_in_pairs; /* two neighbouring keys are one aligned load */
  int32_t batch_start, head_start, q_start, k_start;
  ig_dropout dropout;
  ig_tensor bias, alibi;
} ig_score_terms;

#endif
