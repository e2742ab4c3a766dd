/* Copies and sums are the library's gather and scatter-add, so this folder has no kernel. */
#include "group.h"

#include <inttypes.h>
#include <stdlib.h>

cp_group cp_open(ig_context context, comm_transport transport) {
  return (cp_group){.rank = comm_rank(),
                    .size = comm_size(),
                    .context = context,
                    .link = comm_open(context.backend, transport, context.stream)};
}

void cp_close(cp_group *group) {
  cp_free(group, group->counting.data);
  comm_close(group->link);
}

void cp_require(ig_status status) {
  if (status != IG_OK) comm_abort("%s: %s", ig_status_name(status), ig_last_error());
}

size_t cp_element_bytes(ig_dtype dtype) { return dtype == IG_F16 || dtype == IG_BF16 ? 2 : 4; }

size_t cp_bytes(ig_tensor tensor) {
  size_t bytes = cp_element_bytes(tensor.dtype);
  for (int axis = 0; axis < tensor.ndim; axis++) bytes *= (size_t)tensor.shape[axis];
  return bytes;
}

ig_tensor cp_new(const cp_group *group, ig_tensor like, ig_dtype dtype, int64_t rows) {
  ig_tensor tensor = ig_tensor4(NULL, dtype, like.shape[0], rows, like.shape[2], like.shape[3]);
  tensor.data = cp_allocate(group, cp_bytes(tensor));
  return tensor;
}

ig_tensor cp_rows_outermost(void *data, ig_tensor like) {
  const int64_t width = like.shape[2] * like.shape[3];
  return (ig_tensor){data,
                     like.dtype,
                     4,
                     {like.shape[0], like.shape[1], like.shape[2], like.shape[3]},
                     {width, like.shape[0] * width, like.shape[3], 1}};
}

ig_tensor cp_slice(ig_tensor tensor, int axis, int64_t first, int64_t count) {
  const int64_t step = tensor.strides[axis] * (int64_t)cp_element_bytes(tensor.dtype);
  if (count > 0 && tensor.data) tensor.data = (char *)tensor.data + first * step;
  tensor.shape[axis] = count;
  return tensor;
}

ig_tensor cp_lse_as_rows(ig_tensor lse) {
  return (ig_tensor){lse.data,
                     lse.dtype,
                     4,
                     {lse.shape[0], lse.shape[2], lse.shape[1], 1},
                     {lse.strides[0], lse.strides[2], lse.strides[1], lse.strides[1]}};
}

ig_tensor cp_rows_as_lse(ig_tensor rows) {
  return (ig_tensor){rows.data,
                     rows.dtype,
                     3,
                     {rows.shape[0], rows.shape[2], rows.shape[1]},
                     {rows.strides[0], rows.strides[2], rows.strides[1]}};
}

static ig_tensor counting_ids(cp_group *group, int64_t count) {
  if (count > group->counting.shape[0]) {
    const size_t bytes = (size_t)count * sizeof(int32_t);
    int32_t *ids = comm_calloc(bytes, 1);
    for (int32_t i = 0; i < count; i++) ids[i] = i;
    cp_free(group, group->counting.data);
    group->counting = ig_tensor1(cp_allocate(group, bytes), IG_I32, count);
    cp_upload(group, group->counting.data, ids, bytes);
    free(ids);
  }
  return cp_slice(group->counting, 0, 0, count);
}

static bool heads_adjoin(ig_tensor tensor) {
  return tensor.strides[2] == tensor.shape[3] * tensor.strides[3];
}

/* Some adjoining heads of one sequence. */
static ig_tensor matrix(ig_tensor tensor, int64_t sequence, int64_t head, int64_t heads) {
  return (ig_tensor){cp_slice(cp_slice(tensor, 0, sequence, 1), 2, head, heads).data,
                     tensor.dtype,
                     2,
                     {tensor.shape[1], heads * tensor.shape[3]},
                     {tensor.strides[1], tensor.strides[3]}};
}

void cp_copy(cp_group *group, ig_tensor to, ig_tensor from) {
  if (cp_bytes(to) == 0) return;
  const int64_t heads = heads_adjoin(to) && heads_adjoin(from) ? to.shape[2] : 1;
  for (int64_t sequence = 0; sequence < to.shape[0]; sequence++) {
    for (int64_t head = 0; head < to.shape[2]; head += heads) {
      const ig_rows rows = {.size = sizeof rows,
                            .table = matrix(from, sequence, head, heads),
                            .ids = counting_ids(group, to.shape[1]),
                            .values = matrix(to, sequence, head, heads)};
      cp_require(ig_gather(&group->context, &rows));
    }
  }
}

static void scatter_add(const cp_group *group, const ig_rows *rows) {
  ig_context context = group->context;
  cp_require(ig_scatter_add_workspace(&context, rows, &context.workspace_bytes));
  context.workspace = cp_allocate(group, context.workspace_bytes);
  cp_require(ig_scatter_add(&context, rows));
  cp_free(group, context.workspace);
}

void cp_add(cp_group *group, ig_tensor sums, ig_tensor terms) {
  if (cp_bytes(sums) == 0) return;
  const ig_rows rows = {.size = sizeof rows,
                        .table = sums,
                        .ids = counting_ids(group, sums.shape[0]),
                        .values = terms};
  scatter_add(group, &rows);
}

void cp_sum_over_ranks(cp_group *group, ig_tensor total, const float *own_parts, int count) {
  ig_tensor parts = ig_tensor2(NULL, IG_F32, count * (int64_t)group->size, total.shape[0]);
  parts.data = cp_allocate(group, cp_bytes(parts));
  comm_all_gather(group->link, own_parts, parts.data, (size_t)count * cp_bytes(total));
  const ig_rows rows = {
      .size = sizeof rows,
      .table = {total.data, total.dtype, 2, {1, total.shape[0]}, {0, total.strides[0]}},
      .ids = {counting_ids(group, 1).data, IG_I32, 1, {parts.shape[0]}, {0}},
      .values = parts,
      .overwrite = true};
  scatter_add(group, &rows);
  cp_free(group, parts.data);
}

void cp_check_shard(const ig_attention *shard, const ig_attention_grads *grads, int64_t rows) {
  const ig_context host = {.size = sizeof host, .backend = IG_CPU};
  size_t unused = 0;
  cp_require(grads ? ig_attention_backward_workspace(&host, shard, grads, &unused)
                   : ig_attention_forward_workspace(&host, shard, &unused));
  if (shard->q.shape[1] != rows || shard->k.shape[1] != rows) {
    comm_abort("q has %" PRId64 " rows and k %" PRId64 ", but the cuts give this rank %" PRId64,
               shard->q.shape[1], shard->k.shape[1], rows);
  }
  if (!shard->lse.ndim || shard->lse.dtype != IG_F32 || shard->q.dtype == IG_F64) {
    comm_abort("a shard needs an f32 lse, and q in bf16, f16 or f32");
  }
  if (shard->bias.ndim || shard->alibi.ndim || shard->block_mask.ndim || shard->key_ranges.ndim ||
      shard->max_logit.ndim || shard->cu_seqlens_q.ndim || shard->seqlens_q.ndim ||
      shard->seqlens_k.ndim || shard->left_pad_q.ndim || shard->left_pad_k.ndim ||
      shard->max_seqlen_q || shard->max_seqlen_k) {
    comm_abort(
        "a shard takes no bias, alibi, block_mask, key_ranges, max_logit, lengths, left padding or "
        "pages");
  }
  if (shard->key_ids.ndim) comm_abort("a shard takes no key_ids");
  /* dK and dV come home one after the other, so the second would overwrite the first. */
  if (grads && cp_bytes(grads->dv) > 0 && grads->dv.data == grads->dk.data) {
    comm_abort("a shard's dv must lie apart from its dk");
  }
  if (grads && (grads->accumulate || grads->d_lse.ndim)) {
    comm_abort("a shard's backward takes no accumulate or d_lse");
  }
  if (grads && grads->d_sink.shape[0] > 1 && grads->d_sink.strides[0] != 1) {
    comm_abort("a shard's d_sink needs a stride of 1");
  }
}

void cp_forward(const cp_group *group, const ig_attention *attention) {
  ig_context context = group->context;
  cp_require(ig_attention_forward_workspace(&context, attention, &context.workspace_bytes));
  context.workspace = cp_allocate(group, context.workspace_bytes);
  cp_require(ig_attention_forward(&context, attention));
  cp_free(group, context.workspace);
}

void cp_backward(const cp_group *group, const ig_attention *attention,
                 const ig_attention_grads *grads) {
  ig_context context = group->context;
  cp_require(ig_attention_backward_workspace(&context, attention, grads, &context.workspace_bytes));
  context.workspace = cp_allocate(group, context.workspace_bytes);
  cp_require(ig_attention_backward(&context, attention, grads));
  cp_free(group, context.workspace);
}
