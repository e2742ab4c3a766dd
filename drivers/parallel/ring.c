/* Queries stay, while K and V go round: at step s, rank r holds those of rank r - s.
 *
 * Blocks: a call takes one chunk of queries and one of keys, since masks and dropout need the place
 *         of each in the sequence.
 * Order:  a chunk's first block is with itself. That one writes its results and takes the sink;
 *         the others follow by step, and add to them.
 * Types:  O, dQ, dK and dV are kept in f32, and rounded once at the end. */
#include "ring.h"

typedef struct {
  int64_t start; /* in the sequence */
  int64_t first; /* in its rank's shard */
  int64_t rows;
} chunk;

static chunk chunk_of(const cp_group *group, const int64_t *cuts, int rank, int half) {
  const int index = half ? 2 * group->size - 1 - rank : rank;
  return (chunk){cuts[index], half ? cuts[rank + 1] - cuts[rank] : 0,
                 cuts[index + 1] - cuts[index]};
}

static int64_t shard_rows(const cp_group *group, const int64_t *cuts, int rank) {
  return chunk_of(group, cuts, rank, 0).rows + chunk_of(group, cuts, rank, 1).rows;
}

static ig_tensor rows_of(ig_tensor tensor, chunk c) { return cp_slice(tensor, 1, c.first, c.rows); }

/* Whose keys this rank holds at a step. */
static int owner_at(const cp_group *group, int step) {
  return (group->rank + group->size - step) % group->size;
}

/* Sends a tensor to the next rank, and puts the previous rank's in its place. */
static void pass_on(const cp_group *group, const int64_t *cuts, int step, ig_tensor *held) {
  const int64_t rows = shard_rows(group, cuts, owner_at(group, step + 1));
  const ig_tensor next = cp_new(group, *held, held->dtype, rows);
  comm_send_receive(group->link, held->data, cp_bytes(*held), (group->rank + 1) % group->size,
                    next.data, cp_bytes(next), owner_at(group, 1));
  cp_free(group, held->data);
  *held = next;
}

static ig_tensor copy_of(cp_group *group, ig_tensor tensor) {
  const ig_tensor copy = cp_new(group, tensor, tensor.dtype, tensor.shape[1]);
  cp_copy(group, copy, tensor);
  return copy;
}

static ig_tensor new_sums(const cp_group *group, ig_tensor like) {
  return cp_new(group, like, IG_F32, like.shape[1]);
}

static void round_and_free(cp_group *group, ig_tensor result, ig_tensor sums) {
  cp_copy(group, result, sums);
  cp_free(group, sums.data);
}

typedef struct {
  chunk queries, keys;
  bool diagonal; /* a chunk with itself */
  int half;      /* of the queries */
} block;

enum { BLOCKS = 4 };

/* The diagonal blocks come first. */
static block block_at(const cp_group *group, const int64_t *cuts, int step, int index) {
  const int half = index % 2;
  const int key_half = index < 2 ? half : 1 - half;
  return (block){chunk_of(group, cuts, group->rank, half),
                 chunk_of(group, cuts, owner_at(group, step), key_half), step == 0 && index < 2,
                 half};
}

/* The block's own problem, given the keys and values that this rank now holds. */
static ig_attention problem_of(const ig_attention *shard, block b, ig_tensor k, ig_tensor v) {
  ig_attention a = *shard;
  a.q = rows_of(shard->q, b.queries);
  a.k = rows_of(k, b.keys);
  a.v = rows_of(v, b.keys);
  a.o = rows_of(shard->o, b.queries);
  a.lse = cp_slice(shard->lse, 2, b.queries.first, b.queries.rows);
  if (shard->lse_low.ndim) a.lse_low = cp_slice(shard->lse_low, 2, b.queries.first, b.queries.rows);
  a.align = IG_ALIGN_TOP_LEFT;
  a.q_start += b.queries.start;
  a.k_start += b.keys.start;
  if (!b.diagonal) a.sink = (ig_tensor){0};
  return a;
}

/* Whether no query of the block sees any of its keys. */
static bool is_hidden(const ig_attention *a) {
  if (a->q.shape[1] == 0 || a->k.shape[1] == 0) return true;
  const int64_t ahead = a->k_start - (a->q_start + a->q.shape[1] - 1);
  const int64_t behind = a->q_start - (a->k_start + a->k.shape[1] - 1);
  if (a->mask != IG_MASK_WINDOW) return a->mask == IG_MASK_CAUSAL && ahead > 0;
  return (a->window_right >= 0 && ahead > a->window_right) ||
         (a->window_left >= 0 && behind > a->window_left && a->k_start >= a->sink_tokens);
}

static ig_tensor new_statistic(const cp_group *group, ig_tensor like) {
  return ig_tensor3(cp_allocate(group, cp_bytes(like)), IG_F32, like.shape[0], like.shape[1],
                    like.shape[2]);
}

/* Computes a block beside its O and LSE, and merges it into them. */
static void merge_block(const cp_group *group, ig_attention a) {
  ig_merge merge = {.size = sizeof merge, .o_a = a.o, .lse_a = a.lse, .o = a.o, .lse = a.lse};
  merge.o_b = a.o = new_sums(group, a.o);
  merge.lse_b = a.lse = new_statistic(group, a.lse);
  if (a.lse_low.ndim) {
    merge.lse_low = merge.lse_low_a = a.lse_low;
    merge.lse_low_b = a.lse_low = new_statistic(group, a.lse);
  }
  cp_forward(group, &a);
  cp_require(ig_attention_merge(&group->context, &merge));
  cp_free(group, a.o.data);
  cp_free(group, a.lse.data);
  cp_free(group, merge.lse_low_b.data);
}

void cp_ring_forward(cp_group *group, const int64_t *cuts, const ig_attention *shard) {
  cp_check_shard(shard, NULL, shard_rows(group, cuts, group->rank));
  ig_tensor k = copy_of(group, shard->k);
  ig_tensor v = copy_of(group, shard->v);
  const ig_tensor o = new_sums(group, shard->o);
  for (int step = 0; step < group->size; step++) {
    for (int index = 0; index < BLOCKS; index++) {
      const block b = block_at(group, cuts, step, index);
      ig_attention a = problem_of(shard, b, k, v);
      a.o = rows_of(o, b.queries);
      if (b.diagonal) {
        cp_forward(group, &a);
      } else if (!is_hidden(&a)) {
        merge_block(group, a);
      }
    }
    if (step == group->size - 1) break;
    pass_on(group, cuts, step, &k);
    pass_on(group, cuts, step, &v);
  }
  round_and_free(group, shard->o, o);
  cp_free(group, k.data);
  cp_free(group, v.data);
}

/* Each block takes the merged O and LSE. dK and dV travel with their K and V, and one step further,
 * which brings them home. */
void cp_ring_backward(cp_group *group, const int64_t *cuts, const ig_attention *shard,
                      const ig_attention_grads *grads) {
  cp_check_shard(shard, grads, shard_rows(group, cuts, group->rank));
  ig_tensor k = copy_of(group, shard->k);
  ig_tensor v = copy_of(group, shard->v);
  const ig_tensor dq = new_sums(group, grads->dq);
  ig_tensor dk = new_sums(group, grads->dk);
  ig_tensor dv = new_sums(group, grads->dv);
  const int64_t heads = shard->q.shape[2];
  float *d_sinks = cp_allocate(group, 2 * (size_t)heads * sizeof(float));
  for (int step = 0; step < group->size; step++) {
    for (int index = 0; index < BLOCKS; index++) {
      const block b = block_at(group, cuts, step, index);
      const ig_attention a = problem_of(shard, b, k, v);
      ig_attention_grads g = {.size = sizeof g,
                              .accumulate = !b.diagonal,
                              .d_o = rows_of(grads->d_o, b.queries),
                              .dq = rows_of(dq, b.queries),
                              .dk = rows_of(dk, b.keys),
                              .dv = rows_of(dv, b.keys)};
      if (b.diagonal && grads->d_sink.ndim) {
        g.d_sink = ig_tensor1(d_sinks + b.half * heads, IG_F32, heads);
      }
      if (b.diagonal || !is_hidden(&a)) cp_backward(group, &a, &g);
    }
    pass_on(group, cuts, step, &dk);
    pass_on(group, cuts, step, &dv);
    if (step == group->size - 1) break;
    pass_on(group, cuts, step, &k);
    pass_on(group, cuts, step, &v);
  }
  round_and_free(group, grads->dq, dq);
  round_and_free(group, grads->dk, dk);
  round_and_free(group, grads->dv, dv);
  if (grads->d_sink.ndim) cp_sum_over_ranks(group, grads->d_sink, d_sinks, 2);
  cp_free(group, d_sinks);
  cp_free(group, k.data);
  cp_free(group, v.data);
}
