/* A query's result does not depend on the other queries of its call. So one ordinary call, of this
 * rank's queries against every key, needs no merge and changes no bit.
 *
 * Order: each rank's part of dK and dV is f32. The rank that owns a key adds the parts by ascending
 *        rank, and rounds once. */
#include "queries.h"

#include <stdlib.h>

static int64_t row_count(const int64_t *cuts, int rank) { return cuts[rank + 1] - cuts[rank]; }

static ig_tensor rows_of(const int64_t *cuts, ig_tensor whole, int rank) {
  return cp_slice(whole, 1, cuts[rank] - cuts[0], row_count(cuts, rank));
}

static ig_tensor new_rows(const cp_group *group, ig_tensor like, ig_dtype dtype, int64_t rows) {
  const ig_tensor room = cp_new(group, like, dtype, rows);
  return cp_rows_outermost(room.data, room);
}

static ig_tensor gathered(cp_group *group, const int64_t *cuts, ig_tensor shard) {
  const ig_tensor whole = new_rows(group, shard, shard.dtype, cuts[group->size] - cuts[0]);
  const ig_tensor own = rows_of(cuts, whole, group->rank);
  cp_copy(group, own, shard);
  for (int step = 1; step < group->size; step++) {
    const int from = (group->rank + group->size - step) % group->size;
    const ig_tensor theirs = rows_of(cuts, whole, from);
    comm_send_receive(group->link, own.data, cp_bytes(own), (group->rank + step) % group->size,
                      theirs.data, cp_bytes(theirs), from);
  }
  return whole;
}

ig_attention cp_queries_forward(cp_group *group, const int64_t *cuts, const ig_attention *shard) {
  cp_check_shard(shard, NULL, row_count(cuts, group->rank));
  ig_attention a = *shard;
  a.k = gathered(group, cuts, shard->k);
  a.v = gathered(group, cuts, shard->v);
  a.align = IG_ALIGN_TOP_LEFT;
  a.q_start += cuts[group->rank];
  a.k_start += cuts[0];
  cp_forward(group, &a);
  return a;
}

/* Sends each rank its rows of `part`, and adds up what comes for this rank's own. */
static void sum_at_owners(cp_group *group, const int64_t *cuts, ig_tensor result, ig_tensor part) {
  const int64_t rows = row_count(cuts, group->rank);
  const int64_t width = part.strides[1];
  int *sent = comm_calloc((size_t)group->size, sizeof(int));
  int *received = comm_calloc((size_t)group->size, sizeof(int));
  for (int rank = 0; rank < group->size; rank++) {
    sent[rank] = (int)row_count(cuts, rank);
    received[rank] = (int)rows;
  }
  const ig_tensor parts = new_rows(group, part, IG_F32, group->size * rows);
  comm_all_to_all_rows(group->link, part.data, sent, parts.data, received,
                       (size_t)width * sizeof(float));
  for (int rank = 1; rank < group->size; rank++) {
    cp_add(group, ig_tensor2(parts.data, IG_F32, rows, width),
           ig_tensor2(cp_slice(parts, 1, rank * rows, rows).data, IG_F32, rows, width));
  }
  cp_copy(group, result, cp_slice(parts, 1, 0, rows));
  cp_free(group, parts.data);
  free(sent);
  free(received);
}

void cp_queries_backward(cp_group *group, const int64_t *cuts, const ig_attention *shard,
                         const ig_attention *saved, const ig_attention_grads *grads) {
  cp_check_shard(shard, grads, row_count(cuts, group->rank));
  ig_attention_grads g = *grads;
  g.dk = new_rows(group, grads->dk, IG_F32, saved->k.shape[1]);
  g.dv = new_rows(group, grads->dv, IG_F32, saved->v.shape[1]);
  if (g.d_sink.ndim) g.d_sink.data = cp_allocate(group, cp_bytes(g.d_sink));
  cp_backward(group, saved, &g);
  sum_at_owners(group, cuts, grads->dk, g.dk);
  sum_at_owners(group, cuts, grads->dv, g.dv);
  if (g.d_sink.ndim) {
    cp_sum_over_ranks(group, grads->d_sink, g.d_sink.data, 1);
    cp_free(group, g.d_sink.data);
  }
  cp_free(group, g.dk.data);
  cp_free(group, g.dv.data);
}

void cp_queries_free(const cp_group *group, const ig_attention *saved) {
  cp_free(group, saved->k.data);
  cp_free(group, saved->v.data);
}
