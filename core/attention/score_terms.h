/* How the host describes to the kernels what turns a dot product into a weight. */
#ifndef IG_CORE_ATTENTION_SCORE_TERMS_H
#define IG_CORE_ATTENTION_SCORE_TERMS_H

#include "core/attention/masks.h"

typedef struct {
  uint64_t seed, offset;
  const int64_t *rng; /* or NULL */
  int64_t rng_stride;
  uint32_t threshold; /* 0 keeps everything */
  float keep_scale;   /* 1 / (1 - dropout) */
} ig_dropout;

/* For a dot product s up to `limit` in size, and v = centre - s^2, gain * tanh(s * scale / softcap)
 * is s * (v^3 + linear * v + constant). */
typedef struct {
  float limit, centre, linear, constant;
  float gain;     /* 0: there is no softcap */
  float to_power; /* 2 * log2(e) * scale / softcap */
} ig_tanh_cubic;

typedef struct {
  /* Whether the softmax gets logits. Otherwise it gets scores, which are logits over the size of
   * `scale`, and applies that itself. This follows from the options that shape the scores, and not
   * from the tier, so all tiers give the same bits. */
  int32_t is_natural;
  float scale_log2, inverse_scale;
  float scale; /* over the softcap, if that takes take_tanh */
  float softcap;
  /* The full tier multiplies by the first before it adds ALiBi, and by the second after. */
  float first_factor, second_factor;
  float slope_factor;    /* takes ALiBi's slopes to the units in which it is added */
  int32_t bias_in_pairs; /* two neighbouring keys are one aligned load */
  int32_t bias_is_near;  /* 128 rows or columns of it span less than 2^31 bytes */
  int32_t batch_start, head_start, q_start, k_start;
  ig_dropout dropout;
  ig_tensor bias, alibi;
  ig_masks masks;
  ig_tanh_cubic cubic; /* all zeros, but for a softcap that is taken by this */
} ig_score_terms;

#endif
