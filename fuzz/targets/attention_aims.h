/* Aims some inputs at a stand-in, or at a way in which the backward on Hopper shares out its work.
 * Each needs its own sizes and excludes many options, so that the usual draws hardly ever reach it.
 */
#ifndef IGF_ATTENTION_AIMS_H
#define IGF_ATTENTION_AIMS_H

#include "fuzz/targets/attention_draw.h"

typedef enum {
  IGF_NO_AIM = 0,
  IGF_DEFERRED_STATISTICS,
  IGF_HEADS_IN_PAIRS,
  IGF_WIDE_GROUP_PARTS,
  IGF_STRETCHES,
  IGF_STRETCHES_IN_TURN,
  IGF_SHARED_BIAS,
  IGF_FEW_KEYS,
  IGF_O_THROUGH_QUERIES
} igf_aim;

/* For a call that has its head, sizes, seeds and backend. With an aim, it replaces the sizes, and
 * draws where the sequences lie. */
igf_aim igf_draw_aim(igf_input *input, igf_attention *call);

/* Once the options are drawn, changes those that would make the call miss its aim. */
void igf_keep_aim(igf_attention *call, igf_aim aim);

#endif
