/* Context-parallel attention split by queries, with every key gathered on every rank. O and LSE
 * have the very bits of one process, and the gradients repeat for one sharding.
 *
 * Rank r holds rows cuts[r] up to cuts[r + 1] of the sequence: any number, 0 too.
 *
 * `shard` and `grads` are what one process would pass, but with this rank's rows alone. The sink
 * and the options are the same on every rank, and every rank gets the whole d_sink. */
#ifndef PARALLEL_QUERIES_H
#define PARALLEL_QUERIES_H

#include "group.h"

/* Returns this rank's queries against all the keys, for the backward and then cp_queries_free. */
ig_attention cp_queries_forward(cp_group *group, const int64_t *cuts, const ig_attention *shard);
void cp_queries_backward(cp_group *group, const int64_t *cuts, const ig_attention *shard,
                         const ig_attention *saved, const ig_attention_grads *grads);
void cp_queries_free(const cp_group *group, const ig_attention *saved);

#endif
