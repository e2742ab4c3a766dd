/* Attention calls drawn from a fuzzer's bytes. */
#ifndef IGF_ATTENTION_DRAW_H
#define IGF_ATTENTION_DRAW_H

#include "fuzz/harness/attention.h"
#include "fuzz/targets/input.h"

enum { IGF_MOST_SEQUENCES = 5 };

/* What a device may refuse as IG_UNSUPPORTED, in the order in which a refused call gives it up. */
typedef enum {
  IGF_BLOCK_MASK = 1 << 0,
  IGF_KV_SPLITS = 1 << 1,
  IGF_PORTABLE = 1 << 2,   /* IG_CUDA_PORTABLE, or a simulated sm_80 */
  IGF_ANY_HEAD = 1 << 3,   /* a dtype or dim that is no variant's */
  IGF_ANY_LAYOUT = 1 << 4, /* Q, K, V, O or dO without aligned rows */
  IGF_SCORE_OPTIONS = 1 << 5,
  IGF_EXTRA_OUTPUTS = 1 << 6,
  IGF_LENGTHS = 1 << 7
} igf_feature;

typedef struct {
  igf_input input;
  unsigned banned, used; /* sets of igf_feature */

  igh_attention_case c; /* points into `lengths` */
  int64_t lengths[IGH_RNG][IGF_MOST_SEQUENCES + 1];
  ig_backend backend;
  uint64_t schedule;
  int sms, arch;
} igf_attention;

/* Each fills in a call that is zero but for `input` and `banned`. */
typedef void igf_attention_drawer(igf_attention *call, const igf_attention *first,
                                  const igh_attention *first_run);
/* Any valid call. It ignores the other arguments. */
igf_attention_drawer igf_draw_call;
/* The first call under another schedule, workspace, layout and max_sms. */
igf_attention_drawer igf_draw_rerun;
/* One sequence and KV head of the first call alone or, if it has no more, in a larger batch.
 * The first call must have both, and no zero strides. */
igf_attention_drawer igf_draw_other_batch;

bool igf_has_zero_strides(const igh_attention_case *c);

#endif
