/* Draws where a call's sequences lie: lengths, packing, left padding and pages. */
#ifndef IGF_ATTENTION_SEQUENCES_H
#define IGF_ATTENTION_SEQUENCES_H

#include "fuzz/targets/attention_draw.h"

/* The call's seq_q and seq_k are those of a sequence before, and of its tensors after. */
void igf_draw_sequences(igf_input *input, igf_attention *call);
/* Pages of any size, without a bad one. */
igh_paging igf_draw_paging(igf_input *input);

/* Whether one sequence of this call has the same inputs, and must keep its bits, in another. */
bool igf_can_move(const igh_attention_case *c);
/* Changes a copy of the first call to one sequence and KV head of it alone or, if it has no more,
 * to that beside a neighbour. Its padding, packing, pages and max_seqlen are drawn anew. */
void igf_draw_other_batch(igf_input *input, igf_attention *call, const igh_attention *first_run);

#endif
