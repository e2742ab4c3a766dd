/* What every way to split needs: a rank's place, scratch tensors, copies, and library
 * calls that bring their own workspace. All work is enqueued on the context's stream, and a failure
 * ends the job. */
#ifndef PARALLEL_GROUP_H
#define PARALLEL_GROUP_H

#include "comm.h"

/* The ranks that share a sequence, as one of them sees it. */
typedef struct {
  int rank, size;
  ig_context context; /* without a workspace */
  comm_link *link;
  ig_tensor counting; /* the ids 0, 1, 2 and so on */
} cp_group;

cp_group cp_open(ig_context context, comm_transport transport);
void cp_close(cp_group *group);

/* ---- Memory ---- */

/* Never NULL. Work that is already enqueued may go on using what is freed. */
void *cp_allocate(const cp_group *group, size_t bytes);
void cp_free(const cp_group *group, void *data);
void cp_upload(const cp_group *group, void *to, const void *host, size_t bytes);

/* ---- Tensors ---- */

size_t cp_element_bytes(ig_dtype dtype);
size_t cp_bytes(ig_tensor tensor); /* of one without gaps */
/* A row-major [batch, rows, heads, dim] tensor with the other extents of `like`. */
ig_tensor cp_new(const cp_group *group, ig_tensor like, ig_dtype dtype, int64_t rows);
/* `like`, stored at `data` as [rows, batch, heads, dim], so that the ranks' rows lie end to end. */
ig_tensor cp_rows_outermost(void *data, ig_tensor like);
ig_tensor cp_slice(ig_tensor tensor, int axis, int64_t first, int64_t count);
/* [batch, heads, rows] seen as [batch, rows, heads, 1], and back. */
ig_tensor cp_lse_as_rows(ig_tensor lse);
ig_tensor cp_rows_as_lse(ig_tensor rows);
/* Between [batch, rows, heads, dim] tensors with any strides. A narrower type rounds to nearest. */
void cp_copy(cp_group *group, ig_tensor to, ig_tensor from);
/* sums += terms, for two f32 matrices. */
void cp_add(cp_group *group, ig_tensor sums, ig_tensor terms);
/* Every rank gives `count` parts like the vector `total`, and adds up all in the same order. */
void cp_sum_over_ranks(cp_group *group, ig_tensor total, const float *own_parts, int count);

/* ---- Attention ---- */

/* Ends the job unless `shard` is self-attention on `rows` rows, with no option that would have to
 * be split too. `grads` may be NULL. */
void cp_check_shard(const ig_attention *shard, const ig_attention_grads *grads, int64_t rows);
void cp_forward(const cp_group *group, const ig_attention *attention);
void cp_backward(const cp_group *group, const ig_attention *attention,
                 const ig_attention_grads *grads);
void cp_require(ig_status status);

#endif
