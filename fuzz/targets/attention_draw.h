/* Attention calls drawn from a fuzzer's bytes. */
#ifndef IGF_ATTENTION_DRAW_H
#define IGF_ATTENTION_DRAW_H

#include "fuzz/harness/attention.h"
#include "fuzz/targets/input.h"

enum { IGF_MOST_SEQUENCES = 5 };

typedef struct {
  igh_attention_case c; /* points into `lengths` */
  int64_t lengths[IGH_RNG][IGF_MOST_SEQUENCES + 1];
  ig_backend backend;
  uint64_t schedule;
  int sms, arch;
} igf_attention;

/* Each of these fills in a call that is all zeros. The first draws any valid one. */
void igf_draw_call(igf_input *input, igf_attention *call);
/* The first call under another schedule, workspace, layout and max_sms. */
void igf_draw_rerun(igf_input *input, igf_attention *call, const igf_attention *first);
/* One sequence and KV head of the first call alone or, if it has no more, in a larger batch.
 * The first call must have both, and no zero strides. */
void igf_draw_other_batch(igf_input *input, igf_attention *call, const igf_attention *first,
                          const igh_attention *first_run);

bool igf_has_zero_strides(const igh_attention_case *c);

#endif
