/* An all-to-all turns some rows of every head into every row of some heads. One ordinary call
 * follows, and a second all-to-all brings its results back.
 *
 * KV heads are dealt as evenly as they go, each with all its query heads: to divide a group would
 * change the order of the sums in dK and dV. With more ranks than KV heads, some get none. */
#include "heads.h"

#include <stdlib.h>

typedef struct {
  cp_group *group;
  const int64_t *cuts;
  int64_t kv_heads;
} split;

/* For a tensor that has `heads` heads in all. */
static int64_t first_head(split s, int64_t heads, int rank) {
  return s.kv_heads ? rank * s.kv_heads / s.group->size * (heads / s.kv_heads) : 0;
}

static int64_t head_count(split s, int64_t heads, int rank) {
  return first_head(s, heads, rank + 1) - first_head(s, heads, rank);
}

static int64_t row_count(split s, int rank) { return s.cuts[rank + 1] - s.cuts[rank]; }

static ig_tensor heads_of(split s, ig_tensor tensor, int axis, int rank) {
  const int64_t heads = tensor.shape[axis];
  return cp_slice(tensor, axis, first_head(s, heads, rank), head_count(s, heads, rank));
}

/* Room for every row of this rank's heads. */
static ig_tensor new_by_heads(split s, ig_tensor by_rows) {
  ig_tensor like = heads_of(s, by_rows, 2, s.group->rank);
  like.shape[1] = s.cuts[s.group->size] - s.cuts[0];
  return cp_rows_outermost(cp_allocate(s.group, cp_bytes(like)), like);
}

typedef enum { TO_HEADS, TO_ROWS } direction;

/* `packed` holds this rank's rows, with each rank's heads after the last one's. */
static void copy_packed(split s, direction way, ig_tensor by_rows, char *packed) {
  for (int rank = 0; rank < s.group->size; rank++) {
    const ig_tensor heads = heads_of(s, by_rows, 2, rank);
    const ig_tensor piece = cp_rows_outermost(packed, heads);
    cp_copy(s.group, way == TO_HEADS ? piece : heads, way == TO_HEADS ? heads : piece);
    packed += cp_bytes(piece);
  }
}

static void exchange(split s, direction way, ig_tensor by_rows, ig_tensor by_heads) {
  /* What passes between two ranks, in units of one row of one head over the batch. */
  const size_t unit =
      (size_t)(by_rows.shape[0] * by_rows.shape[3]) * cp_element_bytes(by_rows.dtype);
  int *packed_units = comm_calloc((size_t)s.group->size, sizeof(int));
  int *whole_units = comm_calloc((size_t)s.group->size, sizeof(int));
  for (int rank = 0; rank < s.group->size; rank++) {
    packed_units[rank] = (int)(by_rows.shape[1] * head_count(s, by_rows.shape[2], rank));
    whole_units[rank] = (int)(row_count(s, rank) * by_heads.shape[2]);
  }
  void *packed = cp_allocate(s.group, cp_bytes(by_rows));
  if (way == TO_HEADS) {
    copy_packed(s, way, by_rows, packed);
    comm_all_to_all_rows(s.group->link, packed, packed_units, by_heads.data, whole_units, unit);
  } else {
    comm_all_to_all_rows(s.group->link, by_heads.data, whole_units, packed, packed_units, unit);
    copy_packed(s, way, by_rows, packed);
  }
  cp_free(s.group, packed);
  free(packed_units);
  free(whole_units);
}

static ig_tensor to_heads(split s, ig_tensor by_rows) {
  const ig_tensor by_heads = new_by_heads(s, by_rows);
  exchange(s, TO_HEADS, by_rows, by_heads);
  return by_heads;
}

ig_attention cp_heads_forward(cp_group *group, const int64_t *cuts, const ig_attention *shard) {
  const split s = {group, cuts, shard->k.shape[2]};
  cp_check_shard(shard, NULL, row_count(s, group->rank));
  if (shard->q.shape[2] * (cuts[group->size] - cuts[0]) > INT32_MAX) {
    comm_refuse("the rows times the query heads must be under 2^31");
  }
  ig_attention a = *shard;
  a.q = to_heads(s, shard->q);
  a.k = to_heads(s, shard->k);
  a.v = to_heads(s, shard->v);
  a.o = new_by_heads(s, shard->o);
  a.lse = cp_rows_as_lse(new_by_heads(s, cp_lse_as_rows(shard->lse)));
  if (shard->lse_low.ndim) a.lse_low = cp_rows_as_lse(new_by_heads(s, cp_lse_as_rows(shard->lse)));
  if (shard->sink.ndim) a.sink = heads_of(s, shard->sink, 0, group->rank);
  a.head_start += first_head(s, shard->q.shape[2], group->rank); /* for dropout */
  if (a.k.shape[2] > 0) cp_forward(group, &a);
  exchange(s, TO_ROWS, shard->o, a.o);
  exchange(s, TO_ROWS, cp_lse_as_rows(shard->lse), cp_lse_as_rows(a.lse));
  if (shard->lse_low.ndim) {
    exchange(s, TO_ROWS, cp_lse_as_rows(shard->lse_low), cp_lse_as_rows(a.lse_low));
  }
  return a;
}

/* Each rank has written its own heads of `all`, and gets the others'. */
static void share_heads(split s, ig_tensor all) {
  const cp_group *group = s.group;
  const ig_tensor own = heads_of(s, all, 0, group->rank);
  for (int step = 1; step < group->size; step++) {
    const int from = (group->rank + group->size - step) % group->size;
    const ig_tensor theirs = heads_of(s, all, 0, from);
    comm_send_receive(group->link, own.data, cp_bytes(own), (group->rank + step) % group->size,
                      theirs.data, cp_bytes(theirs), from);
  }
}

void cp_heads_backward(cp_group *group, const int64_t *cuts, const ig_attention *shard,
                       const ig_attention *saved, const ig_attention_grads *grads) {
  const split s = {group, cuts, shard->k.shape[2]};
  cp_check_shard(shard, grads, row_count(s, group->rank));
  ig_attention_grads g = {.size = sizeof g};
  g.d_o = to_heads(s, grads->d_o);
  g.dq = new_by_heads(s, grads->dq);
  g.dk = new_by_heads(s, grads->dk);
  g.dv = new_by_heads(s, grads->dv);
  if (grads->d_sink.ndim) g.d_sink = heads_of(s, grads->d_sink, 0, group->rank);
  if (saved->k.shape[2] > 0) cp_backward(group, saved, &g);
  exchange(s, TO_ROWS, grads->dq, g.dq);
  exchange(s, TO_ROWS, grads->dk, g.dk);
  exchange(s, TO_ROWS, grads->dv, g.dv);
  if (grads->d_sink.ndim) share_heads(s, grads->d_sink);
  cp_free(group, g.d_o.data);
  cp_free(group, g.dq.data);
  cp_free(group, g.dk.data);
  cp_free(group, g.dv.data);
}

void cp_heads_free(const cp_group *group, const ig_attention *saved) {
  cp_free(group, saved->q.data);
  cp_free(group, saved->k.data);
  cp_free(group, saved->v.data);
  cp_free(group, saved->o.data);
  cp_free(group, saved->lse.data);
  cp_free(group, saved->lse_low.data);
}
