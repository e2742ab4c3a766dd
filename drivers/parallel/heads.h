/* Context-parallel attention split by heads. It gives the very bits of one process.
 *
 * Rank r holds rows cuts[r] up to cuts[r + 1] of the sequence: any number, 0 too. The rows times
 * the query heads are under 2^31 in all.
 *
 * `shard` and `grads` are what one process would pass, but with this rank's rows alone. The sink
 * and the options are the same on every rank, and every rank gets the whole d_sink. */
#ifndef PARALLEL_HEADS_H
#define PARALLEL_HEADS_H

#include "group.h"

/* Returns this rank's heads over the whole sequence, for the backward and then cp_heads_free. */
ig_attention cp_heads_forward(cp_group *group, const int64_t *cuts, const ig_attention *shard);
void cp_heads_backward(cp_group *group, const int64_t *cuts, const ig_attention *shard,
                       const ig_attention *saved, const ig_attention_grads *grads);
void cp_heads_free(const cp_group *group, const ig_attention *saved);

#endif
