/* Deals a problem out, runs one way to split it, and collects the results. */
#include "trial.h"

#include <stdlib.h>
#include <string.h>

#include "drivers/parallel/heads.h"
#include "drivers/parallel/queries.h"
#include "drivers/parallel/ring.h"

/* The chunks of a rank's shard, in order. Only the ring has a second one. */
static igh_span span_of(const cp_trial *trial, int rank, int half) {
  if (half && trial->mode != CP_RING) return (igh_span){0};
  const int chunk = half ? 2 * comm_size() - 1 - rank : rank;
  return (igh_span){trial->cuts[chunk], trial->cuts[chunk + 1] - trial->cuts[chunk]};
}

static igh_attention_case shard_of(const cp_trial *trial, int rank) {
  igh_attention_case shard = trial->problem;
  shard.seq_q = shard.seq_k = span_of(trial, rank, 0).count + span_of(trial, rank, 1).count;
  return shard;
}

static ig_tensor new_shard(const cp_group *group, const cp_trial *trial, igh_operand operand,
                           int rank) {
  const igh_attention_case shard = shard_of(trial, rank);
  const ig_tensor shape = igh_operand_shape(&shard, operand);
  const int64_t *n = shape.shape;
  void *data = cp_allocate(group, cp_bytes(shape));
  return shape.ndim == 4 ? ig_tensor4(data, shape.dtype, n[0], n[1], n[2], n[3])
                         : ig_tensor3(data, shape.dtype, n[0], n[1], n[2]);
}

static ig_tensor as_rows(ig_tensor tensor) {
  return tensor.ndim == 3 ? cp_lse_as_rows(tensor) : tensor;
}

static void copy_shard(cp_group *group, const cp_trial *trial, int rank, ig_tensor whole,
                       ig_tensor shard, bool to_whole) {
  for (int half = 0; half < 2; half++) {
    const igh_span span = span_of(trial, rank, half);
    const int64_t first = half ? span_of(trial, rank, 0).count : 0;
    const ig_tensor there = cp_slice(as_rows(whole), 1, span.first, span.count);
    const ig_tensor here = cp_slice(as_rows(shard), 1, first, span.count);
    cp_copy(group, to_whole ? there : here, to_whole ? here : there);
  }
}

/* Rank 0 sends a rank its shard of an input, or receives its shard of an output. */
static void move_shard(cp_group *group, const cp_trial *trial, igh_operand operand, int rank,
                       const igh_attention *whole, ig_tensor own) {
  const bool is_input = operand < IGH_FIRST_OUTPUT;
  const size_t at_rank = group->rank == rank ? cp_bytes(own) : 0;
  const int peer = whole ? rank : 0;
  const ig_tensor shard = whole ? new_shard(group, trial, operand, rank) : own;
  const size_t at_root = whole ? cp_bytes(shard) : 0;
  if (is_input) {
    if (whole) copy_shard(group, trial, rank, whole->tensors[operand].view, shard, false);
    comm_send_receive(group->link, shard.data, at_root, peer, own.data, at_rank, peer);
  } else {
    comm_send_receive(group->link, own.data, at_rank, peer, shard.data, at_root, peer);
    if (whole) copy_shard(group, trial, rank, whole->tensors[operand].view, shard, true);
  }
  if (whole) cp_free(group, shard.data);
}

static void move_shards(cp_group *group, const cp_trial *trial, int first, int end,
                        const igh_attention *whole, const igh_attention *own) {
  for (int operand = first; operand < end; operand++) {
    const ig_tensor view = own->tensors[operand].view;
    for (int rank = 0; view.ndim > 1 && rank < group->size; rank++) {
      if (whole || rank == group->rank) move_shard(group, trial, operand, rank, whole, view);
    }
  }
}

static void solve(cp_group *group, const cp_trial *trial, const igh_attention *own) {
  if (trial->mode == CP_RING) {
    cp_ring_forward(group, trial->cuts, &own->attention);
    cp_ring_backward(group, trial->cuts, &own->attention, &own->grads);
    return;
  }
  if (trial->mode == CP_QUERIES) {
    const ig_attention saved = cp_queries_forward(group, trial->cuts, &own->attention);
    cp_queries_backward(group, trial->cuts, &own->attention, &saved, &own->grads);
    cp_queries_free(group, &saved);
    return;
  }
  const ig_attention saved = cp_heads_forward(group, trial->cuts, &own->attention);
  cp_heads_backward(group, trial->cuts, &own->attention, &saved, &own->grads);
  cp_heads_free(group, &saved);
}

static void download_outputs(igh_attention *run) {
  const char *error = igh_memory_of(run->context.backend)->sync();
  if (error) comm_abort("%s", error);
  for (int operand = IGH_FIRST_OUTPUT; operand < IGH_OPERANDS; operand++) {
    if (igh_tensor_download(&run->tensors[operand])) continue;
    comm_abort("%s was written outside its elements", igh_operand_name(operand));
  }
}

/* No rank may have another d_sink than rank 0, which gives its own to `whole`. */
static void collect_d_sink(const igh_tensor *own, igh_attention *whole) {
  const size_t bytes = igh_tensor_bytes(own);
  char *all = comm_calloc((size_t)comm_size(), bytes);
  comm_link *hosts = comm_open(IG_CPU, COMM_MPI, NULL);
  comm_all_gather(hosts, own->host, all, bytes);
  comm_close(hosts);
  if (memcmp(own->host, all, bytes) != 0) comm_abort("its d_sink differs from that of rank 0");
  if (whole) memcpy(whole->tensors[IGH_D_SINK].host, all, bytes);
  free(all);
}

igh_attention *cp_solve_together(cp_group *group, const cp_trial *trial) {
  const ig_backend backend = group->context.backend;
  igh_attention *whole = group->rank == 0 ? igh_attention_new(backend, &trial->problem) : NULL;
  /* The seed gives every rank the same sink. Its other inputs are then replaced. */
  const igh_attention_case shard = shard_of(trial, group->rank);
  igh_attention *own = igh_attention_new(backend, &shard);

  move_shards(group, trial, IGH_FIRST_DATA, IGH_FIRST_OUTPUT, whole, own);
  solve(group, trial, own);
  move_shards(group, trial, IGH_FIRST_OUTPUT, IGH_OPERANDS, whole, own);

  download_outputs(own);
  if (whole) download_outputs(whole);
  if (own->tensors[IGH_D_SINK].count) collect_d_sink(&own->tensors[IGH_D_SINK], whole);
  igh_attention_free(own);
  return whole;
}

igh_attention *cp_solve_alone(ig_backend backend, const cp_trial *trial) {
  igh_text report = {0};
  igh_attention *alone = igh_attention_new(backend, &trial->problem);
  if (!igh_attention_run(alone, &report)) comm_abort("%s", report.data);
  return alone;
}
