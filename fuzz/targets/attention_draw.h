/* Attention calls drawn from a fuzzer's bytes. */
#ifndef IGF_ATTENTION_DRAW_H
#define IGF_ATTENTION_DRAW_H

#include "fuzz/harness/attention.h"
#include "fuzz/targets/input.h"

enum { IGF_MOST_SEQUENCES = 5 };
enum { IGF_SEGMENT = 2048 }; /* the forward folds its sums after so many keys */

typedef struct {
  igh_attention_case c; /* points into `lengths` */
  int64_t lengths[IGH_RNG][IGF_MOST_SEQUENCES + 1];
  ig_backend backend;
  uint64_t schedule;
  int sms, arch;
  uint64_t cut_seed; /* the cuts take more draws than an input has bytes, so they expand this */
} igf_attention;

/* Each of these fills in a call that is all zeros. The first draws any valid one. */
void igf_draw_call(igf_input *input, igf_attention *call);
/* The first call under other circumstances. With a `first_run`, it is in another batch too, which
 * needs igf_can_move. */
void igf_draw_rerun(igf_input *input, igf_attention *call, const igf_attention *first,
                    const igh_attention *first_run);

/* Draws what must change no bit: the schedule, workspace, layouts, max_sms, and kv_splits 0 or 1.
 */
void igf_draw_circumstances(igf_input *input, igf_attention *call);
int32_t igf_draw_block(igf_input *input); /* a size for a block mask */
bool igf_has_zero_strides(const igh_attention_case *c);

/* The backward adds up the heads of a GQA group, in an order that the batch must not change. */
bool igf_sums_a_group(const igh_attention_case *c);

#endif
