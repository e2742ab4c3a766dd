/* Context-parallel attention as a zigzag ring.
 *
 * The sequence is cut into 2 N chunks for N ranks: chunk c is rows cuts[c] up to cuts[c + 1]. They
 * may have any lengths, 0 too. Rank r holds chunk r and then chunk 2 N - 1 - r, which evens out the
 * work under a causal mask.
 *
 * `shard` and `grads` are what one process would pass, but with this rank's rows alone. The sink
 * and the options are the same on every rank, and every rank gets the whole d_sink.
 * Give lse_low unless every |LSE| stays under 1024: without it a larger one is a fault. */
#ifndef PARALLEL_RING_H
#define PARALLEL_RING_H

#include "group.h"

void cp_ring_forward(cp_group *group, const int64_t *cuts, const ig_attention *shard);
void cp_ring_backward(cp_group *group, const int64_t *cuts, const ig_attention *shard,
                      const ig_attention_grads *grads);

#endif
