#include "tests/api/fixture.h"

#include <stdalign.h>
#include <string.h>

#include "core/base/tensor.h"

enum { SLOT_BYTES = 4096, SLOTS = 54, WORKSPACE_SLOTS = 8, FILL = 0x3c };

static alignas(256) unsigned char arena[SLOTS][SLOT_BYTES];
static int slots_used;

ig_tensor allocated(ig_tensor like) {
  cr_assert_lt(slots_used, SLOTS);
  cr_assert_leq(like.shape[0] * like.strides[0] * ig_dtype_bytes(like.dtype), SLOT_BYTES);
  like.data = arena[slots_used++];
  return like;
}

static ig_tensor floats(int64_t batch, int64_t rows, int64_t heads, int64_t dim) {
  return allocated(ig_tensor4(NULL, IG_F32, batch, rows, heads, dim));
}

/* 0, step, 2 * step and so on. */
static ig_tensor counting(int64_t count, int64_t step) {
  const ig_tensor tensor = allocated(ig_tensor1(NULL, IG_I64, count));
  for (int64_t i = 0; i < count; i++) ((int64_t *)tensor.data)[i] = i * step;
  return tensor;
}

static arguments make(int64_t batch, int64_t seq_q, int64_t seq_k) {
  memset(arena, FILL, sizeof arena);
  slots_used = WORKSPACE_SLOTS;
  arguments a = {.context = {.size = sizeof(ig_context),
                             .backend = IG_CPU,
                             .workspace = arena,
                             .workspace_bytes = (size_t)WORKSPACE_SLOTS * SLOT_BYTES,
                             .faults = counting(1, 0).data},
                 .attention = {.size = sizeof(ig_attention),
                               .q = floats(batch, seq_q, HEADS_Q, DIM),
                               .k = floats(batch, seq_k, HEADS_K, DIM),
                               .v = floats(batch, seq_k, HEADS_K, DIM_V),
                               .o = floats(batch, seq_q, HEADS_Q, DIM_V),
                               .lse = allocated(ig_tensor3(NULL, IG_F32, batch, HEADS_Q, seq_q))},
                 .keep = allocated(ig_tensor4(NULL, IG_U8, BATCH, HEADS_Q, SEQ_Q, SEQ_K)),
                 .rows = {.size = sizeof(ig_rows),
                          .table = allocated(ig_tensor2(NULL, IG_F32, TABLE_ROWS, WIDTH)),
                          .ids = counting(IDS, 2),
                          .values = allocated(ig_tensor2(NULL, IG_F32, IDS, WIDTH))},
                 .dots = allocated(ig_tensor1(NULL, IG_F32, IDS))};
  a.grads = (ig_attention_grads){.size = sizeof(ig_attention_grads),
                                 .d_o = allocated(a.attention.o),
                                 .dq = allocated(a.attention.q),
                                 .dk = allocated(a.attention.k),
                                 .dv = allocated(a.attention.v)};
  return a;
}

arguments plain_arguments(void) { return make(BATCH, SEQ_Q, SEQ_K); }

arguments packed_arguments(void) {
  arguments a = make(1, (int64_t)BATCH * SEQ_Q, (int64_t)BATCH * SEQ_K);
  a.attention.cu_seqlens_q = counting(BATCH + 1, SEQ_Q);
  a.attention.cu_seqlens_k = counting(BATCH + 1, SEQ_K);
  a.attention.max_seqlen_q = SEQ_Q;
  a.attention.max_seqlen_k = SEQ_K;
  return a;
}

arguments full_arguments(void) {
  arguments a = packed_arguments();
  ig_attention *attention = &a.attention;
  attention->block_q = attention->block_k = 2;
  attention->block_mask = allocated(ig_tensor4(NULL, IG_U8, BATCH, HEADS_Q, 2, 3));
  attention->sink = allocated(ig_tensor1(NULL, IG_F32, HEADS_Q));
  attention->bias = floats(BATCH, HEADS_Q, SEQ_Q, SEQ_K);
  attention->alibi = allocated(ig_tensor2(NULL, IG_F32, BATCH, HEADS_Q));
  attention->seqlens_q = counting(BATCH, SEQ_Q);
  attention->seqlens_k = counting(BATCH, SEQ_K);
  attention->left_pad_q = counting(BATCH, 0);
  attention->left_pad_k = counting(BATCH, 0);
  attention->key_ranges =
      allocated(ig_tensor4(NULL, IG_I32, 1, HEADS_Q, (int64_t)BATCH * SEQ_K, 2));
  attention->rng = counting(2, 1);
  attention->max_logit = allocated(attention->lse);
  attention->lse_low = allocated(attention->lse);
  a.grads.d_lse = allocated(attention->lse);
  a.grads.d_sink = allocated(attention->sink);
  a.grads.d_bias = allocated(attention->bias);
  a.rows.weights = allocated(ig_tensor1(NULL, IG_F32, IDS));
  a.rows.offsets = counting(IDS + 1, 1);
  return a;
}

arguments paged_arguments(void) {
  arguments a = full_arguments();
  ig_tensor *caches[] = {&a.attention.k, &a.attention.v, &a.grads.dk, &a.grads.dv};
  for (int i = 0; i < 4; i++) {
    *caches[i] = ig_tensor4(caches[i]->data, IG_F32, PAGES, 1, HEADS_K, caches[i]->shape[3]);
  }
  a.attention.cu_seqlens_k = (ig_tensor){0};
  a.attention.page_table = ig_tensor2(counting(PAGES, 1).data, IG_I64, BATCH, SEQ_K);
  return a;
}

arguments top_k_arguments(void) {
  arguments a = full_arguments();
  ig_attention *attention = &a.attention;
  attention->block_q = attention->block_k = 0;
  attention->block_mask = attention->key_ranges = attention->alibi = (ig_tensor){0};
  attention->bias = a.grads.d_bias = (ig_tensor){0};
  attention->key_weights = floats(1, (int64_t)BATCH * SEQ_Q, HEADS_K, ID_SLOTS);
  void *zeros = counting(SLOT_BYTES / sizeof(int64_t), 0).data;
  attention->key_ids = ig_tensor4(zeros, IG_I32, 1, (int64_t)BATCH * SEQ_Q, HEADS_K, ID_SLOTS);
  return a;
}

ig_status call(entry which, const arguments *given) {
  const ig_context *context = &given->context;
  switch (which) {
    case FORWARD:
      return ig_attention_forward(context, &given->attention);
    case BACKWARD:
      return ig_attention_backward(context, &given->attention, &given->grads);
    case DROPOUT_MASK:
      return ig_attention_dropout_mask(context, &given->attention, &given->keep);
    case GATHER:
      return ig_gather(context, &given->rows);
    case GATHER_DOT:
      return ig_gather_dot(context, &given->rows, &given->dots);
    default:
      return ig_scatter_add(context, &given->rows);
  }
}

ig_status query(entry which, const arguments *given, size_t *bytes) {
  const ig_context *context = &given->context;
  switch (which) {
    case FORWARD:
      return ig_attention_forward_workspace(context, &given->attention, bytes);
    case BACKWARD:
      return ig_attention_backward_workspace(context, &given->attention, &given->grads, bytes);
    case GATHER:
      return ig_gather_workspace(context, &given->rows, bytes);
    case SCATTER_ADD:
      return ig_scatter_add_workspace(context, &given->rows, bytes);
    default:
      *bytes = 0;
      return IG_OK;
  }
}

void expect_accepted(entry which, const arguments *given) {
  cr_expect_eq(call(which, given), IG_OK, "entry %d: %s", which, ig_last_error());
  cr_expect_str_empty(ig_last_error());
}

void expect_refused(entry which, const arguments *given, ig_status status, const char *text) {
  static unsigned char before[sizeof arena];
  memcpy(before, arena, sizeof arena);
  const ig_status got = call(which, given);
  cr_expect(got == status && strstr(ig_last_error(), text) != NULL,
            "entry %d: expected %s with \"%s\"; got %s with \"%s\"", which, ig_status_name(status),
            text, ig_status_name(got), ig_last_error());
  cr_expect(memcmp(before, arena, sizeof arena) == 0, "a refused call wrote memory: %s", text);
}
