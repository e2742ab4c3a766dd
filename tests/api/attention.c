/* The rules between the fields of ig_attention and ig_attention_grads, and their limits. */
#include <math.h>
#include <string.h>

#include "tests/api/fixture.h"

#define BAD(change, text) INVALID(plain_arguments, FORWARD, a.attention.change, text)
#define GOOD(change) ACCEPTED(plain_arguments, FORWARD, a.attention.change)

Test(attention, numbers_must_be_in_range) {
  BAD(scale = NAN, "attention.scale is nan");
  BAD(scale = -INFINITY, "attention.scale is -inf");
  BAD(softcap = NAN, "attention.softcap is nan");
  BAD(softcap = INFINITY, "attention.softcap is inf");
  BAD(softcap = -1, "attention.softcap is -1");
  BAD(dropout = NAN, "attention.dropout is nan");
  BAD(dropout = 1, "attention.dropout is 1");
  BAD(dropout = -0.25, "attention.dropout is -0.25");
  BAD(mask = 3, "attention.mask is 3");
  BAD(mask = -1, "attention.mask is -1");
  BAD(align = 2, "attention.align is 2");
  BAD(kv_splits = -1, "attention.kv_splits is -1");
  BAD(batch_start = -1, "attention.batch_start is -1");
  BAD(head_start = -1, "attention.head_start is -1");
  BAD(max_seqlen_k = -1, "attention.max_seqlen_k is -1");
  INVALID(plain_arguments, FORWARD,
          (a.attention.mask = IG_MASK_WINDOW, a.attention.sink_tokens = -1), "sink_tokens is -1");
  INVALID(plain_arguments, FORWARD,
          (a.attention.align = IG_ALIGN_TOP_LEFT, a.attention.k_start = -1), "k_start is -1");
  INVALID(plain_arguments, BACKWARD, memset(&a.grads.accumulate, 2, 1), "grads.accumulate is 2");
  GOOD(scale = -2);
  GOOD(dropout = 0.999);
}

Test(attention, no_option_is_silently_ignored) {
  BAD(window_left = 3, "window_left is 3; expected 0 without IG_MASK_WINDOW");
  BAD(window_right = -1, "window_right is -1; expected 0 without IG_MASK_WINDOW");
  BAD(sink_tokens = 1, "sink_tokens is 1; expected 0 without IG_MASK_WINDOW");
  BAD(q_start = 16, "q_start is 16; expected 0 without IG_ALIGN_TOP_LEFT");
  BAD(k_start = 16, "k_start is 16; expected 0 without IG_ALIGN_TOP_LEFT");
  BAD(block_k = 64, "block_k is 64; expected 0 without block_mask");
  BAD(max_seqlen_q = SEQ_Q - 1, "max_seqlen_q is 2; without cu_seqlens");
  GOOD(max_seqlen_q = SEQ_Q);
  INVALID(full_arguments, FORWARD, a.attention.block_q = 0, "block_q is 0; expected 1 or more");
  INVALID(full_arguments, BACKWARD, a.attention.sink.ndim = 0, "without attention.sink");
  INVALID(full_arguments, BACKWARD, a.attention.bias.ndim = 0, "without attention.bias");
}

Test(attention, required_tensors_must_be_present) {
  BAD(q.ndim = 0, "attention.q.ndim is 0 (absent); expected 4: [batch, seq_q, heads_q, dim]");
  BAD(k.ndim = 0, "attention.k.ndim is 0");
  BAD(v.ndim = 0, "attention.v.ndim is 0");
  BAD(o.ndim = 0, "attention.o.ndim is 0");
  GOOD(lse.ndim = 0);
  ACCEPTED(plain_arguments, DROPOUT_MASK, a.attention.o.ndim = 0);
  INVALID(plain_arguments, BACKWARD, a.attention.lse.ndim = 0, "attention.lse.ndim is 0");
  INVALID(plain_arguments, BACKWARD, a.grads.d_o.ndim = 0, "grads.d_o.ndim is 0");
  INVALID(plain_arguments, BACKWARD, a.grads.dq.ndim = 0, "grads.dq.ndim is 0");
  INVALID(plain_arguments, BACKWARD, a.grads.dk.ndim = 0, "grads.dk.ndim is 0");
  INVALID(plain_arguments, BACKWARD, a.grads.dv.ndim = 0, "grads.dv.ndim is 0");
  INVALID(packed_arguments, FORWARD, a.attention.cu_seqlens_q.ndim = 0, "cu_seqlens_q.ndim is 0");
  INVALID(packed_arguments, FORWARD, a.attention.cu_seqlens_k.ndim = 0, "cu_seqlens_k.ndim is 0");
}

Test(attention, shapes_must_agree) {
  BAD(k.shape[2] = 3, "(heads_k) is 3; expected a divisor of heads_q, 4");
  BAD(k.shape[2] = 0, "(heads_k) is 0; expected a divisor of heads_q, 4");
  BAD(v.shape[1] = 4, "attention.v.shape[1] (seq_k) is 4; expected 5");
  INVALID(packed_arguments, FORWARD, a.attention.cu_seqlens_q.shape[0] = 0, "expected 1 or more");
  INVALID(plain_arguments, FORWARD,
          a.attention.cu_seqlens_q = a.attention.cu_seqlens_k = a.rows.ids,
          "(batch) is 2; expected 1 with cu_seqlens_q");
  INVALID(full_arguments, FORWARD, a.attention.bias.shape[3] = 1, "(seq_k) is 1; expected 5");
  INVALID(full_arguments, FORWARD, a.attention.alibi.shape[1] = 1, "(heads_q) is 1; expected 4");
  for (int axis = 0; axis < 3; axis++) {
    INVALID(full_arguments, BACKWARD, a.attention.bias.shape[axis] = 1, "grads.d_bias.shape[");
    ACCEPTED(full_arguments, BACKWARD,
             a.attention.bias.shape[axis] = a.grads.d_bias.shape[axis] = 1);
  }
}

static void use_bf16(arguments *a) {
  a->attention.q.dtype = a->attention.k.dtype = a->attention.v.dtype = IG_BF16;
  a->grads.d_o.dtype = IG_BF16;
}

Test(attention, types_follow_q) {
  BAD(k.dtype = IG_F16, "attention.k.dtype is f16; expected f32 or f64");
  ACCEPTED(plain_arguments, BACKWARD, (use_bf16(&a), a.grads.dk.dtype = IG_BF16));
  INVALID(plain_arguments, FORWARD, (use_bf16(&a), a.attention.o.dtype = IG_F16), "o.dtype is f16");
  INVALID(plain_arguments, FORWARD, (use_bf16(&a), a.attention.lse.dtype = IG_BF16), "lse.dtype");
  INVALID(plain_arguments, BACKWARD, (use_bf16(&a), a.grads.d_o.dtype = IG_F32),
          "grads.d_o.dtype is f32; expected bf16");
  GOOD(lse.dtype = IG_F64);
  UNSUPPORTED(plain_arguments, FORWARD,
              (a.context.backend = IG_CUDA, a.attention.lse.dtype = IG_F64), "only IG_CPU takes");
}

/* Shapes alone, since a query needs no memory. */
static arguments sized(int64_t batch, int64_t rows, int64_t heads, int64_t dim) {
  const ig_tensor shape = ig_tensor4(NULL, IG_F16, batch, rows, heads, dim);
  return (arguments){
      .context = {.size = sizeof(ig_context), .backend = IG_CPU},
      .attention = {.size = sizeof(ig_attention), .q = shape, .k = shape, .v = shape, .o = shape}};
}

static arguments with_dim(int64_t dim) {
  arguments a = sized(1, 1, 1, 512);
  a.attention.q = a.attention.k = ig_tensor4(NULL, IG_F16, 1, 1, 1, dim);
  return a;
}

static arguments with_cache(int64_t pages, int64_t page_rows, int64_t slots, int64_t max_seqlen) {
  arguments a = sized(1, 1, 1, 8);
  a.attention.k = a.attention.v = ig_tensor4(NULL, IG_F16, pages, page_rows, 1, 8);
  a.attention.page_table = ig_tensor2(NULL, IG_I32, 1, slots);
  a.attention.seqlens_k = ig_tensor1(NULL, IG_I32, 1);
  a.attention.max_seqlen_k = max_seqlen;
  return a;
}

static void expect_limit(arguments within, arguments past, const char *text) {
  size_t bytes = 0;
  cr_expect_eq(query(FORWARD, &within, &bytes), IG_OK, "%s", ig_last_error());
  bytes = 77;
  cr_expect_eq(query(FORWARD, &past, &bytes), IG_UNSUPPORTED, "%s", text);
  cr_expect_not_null(strstr(ig_last_error(), text), "%s", ig_last_error());
  cr_expect_eq(bytes, 77);
}

Test(attention, limits_are_exact) {
  const int64_t rows = 1 << 24;
  expect_limit(with_dim(576), with_dim(577), "(dim) is 577; the limits are 1 to 576");
  expect_limit(sized(1, 1, 1, 512), sized(1, 1, 1, 513), "(dim_v) is 513; the limits are 1 to 512");
  expect_limit(sized(1, 1, 1, 1), sized(1, 1, 1, 0), "(dim) is 0");
  expect_limit(sized(1, rows, 1, 8), sized(1, rows + 1, 1, 8), "(seq_q) is 16777217");
  expect_limit(sized(INT32_MAX, 1, 1, 8), sized(1LL << 31, 1, 1, 8), "(batch) is 2147483648");
  expect_limit(sized(1, 1, INT32_MAX, 8), sized(1, 1, 1LL << 31, 8), "(heads_q) is 2147483648");

  arguments unbounded = sized(1, 4 * rows, 1, 8);
  unbounded.attention.cu_seqlens_q = unbounded.attention.cu_seqlens_k = ig_tensor1(NULL, IG_I32, 5);
  arguments bounded = unbounded;
  bounded.attention.max_seqlen_q = bounded.attention.max_seqlen_k = rows;
  expect_limit(bounded, unbounded, "max_seqlen_q is 0, which means all 67108864 rows");

  arguments last = sized(1, 8, 1, 8);
  last.attention.align = IG_ALIGN_TOP_LEFT;
  last.attention.q_start = INT32_MAX - 8;
  arguments past = last;
  past.attention.q_start++;
  expect_limit(last, past, "q_start is 2147483640; the limit is 2147483639");
}

Test(attention, the_limits_of_a_paged_cache_are_exact) {
  const int64_t rows = 1 << 24;
  expect_limit(with_cache(INT32_MAX, 1, 1, 0), with_cache(1LL << 31, 1, 1, 0),
               "(pages) is 2147483648");
  expect_limit(with_cache(1, rows, 1, 1), with_cache(1, rows + 1, 1, 1), "(page rows) is 16777217");
  expect_limit(with_cache(1, rows, 127, 1), with_cache(1, rows, 128, 1), "(most pages) is 128");
  expect_limit(with_cache(1, 16, rows / 16, 0), with_cache(1, 16, rows / 16 + 1, 0),
               "max_seqlen_k is 0, which means all 16777232 rows");
}

Test(attention, a_page_table_has_its_own_rules) {
  for (entry which = FORWARD; which <= DROPOUT_MASK; which++) {
    ACCEPTED(paged_arguments, which, a.attention.page_table.dtype = IG_I32);
    INVALID(paged_arguments, which, a.attention.seqlens_k.ndim = 0,
            "seqlens_k.ndim is 0 (absent); expected 1 with attention.page_table");
    INVALID(paged_arguments, which, a.attention.cu_seqlens_k = a.attention.cu_seqlens_q,
            "cu_seqlens_k.ndim is 1; expected 0 (absent) with attention.page_table");
    INVALID(paged_arguments, which, a.attention.v.shape[0]--,
            "v.shape[0] (pages) is 9; expected 10");
    INVALID(paged_arguments, which, a.attention.v.shape[1]++,
            "v.shape[1] (page rows) is 2; expected 1");
    INVALID(paged_arguments, which, a.attention.k.shape[1] = a.attention.v.shape[1] = 0,
            "(page rows) is 0; expected 1 or more");
    INVALID(paged_arguments, which,
            (a.attention.max_seqlen_k = 0, a.attention.page_table.shape[1] = 6),
            "bias.shape[3] (seq_k) is 5; expected 6");
  }
  INVALID(paged_arguments, BACKWARD, a.grads.dk.shape[0] = BATCH, "grads.dk.shape[0]");
}

Test(attention, key_ranges_follow_the_keys) {
  ACCEPTED(full_arguments, FORWARD, a.attention.key_ranges.shape[1] = 1);
  INVALID(full_arguments, FORWARD, a.attention.key_ranges.shape[2] = SEQ_K,
          "key_ranges.shape[2] (seq_k) is 5; expected 10");
  INVALID(full_arguments, FORWARD, a.attention.key_ranges.shape[3] = 1,
          "key_ranges.shape[3] (bounds) is 1; expected 2 or 4");
  INVALID(full_arguments, FORWARD, a.attention.key_ranges.dtype = IG_I64, "key_ranges.dtype is");
  ACCEPTED(paged_arguments, FORWARD, a.attention.key_ranges.shape[2] = SEQ_K);
  INVALID(paged_arguments, FORWARD, a.attention.key_ranges.shape[2] = SEQ_K - 1,
          "key_ranges.shape[2] (the most keys or more) is 4; expected 5");
}

Test(attention, the_widest_window_is_no_mask) {
  unsigned char unmasked[sizeof(float) * BATCH * SEQ_Q * HEADS_Q];
  arguments a = plain_arguments();
  expect_accepted(FORWARD, &a);
  memcpy(unmasked, a.attention.lse.data, sizeof unmasked);
  a = plain_arguments();
  a.attention.mask = IG_MASK_WINDOW;
  a.attention.window_left = INT64_MIN;
  a.attention.window_right = a.attention.sink_tokens = INT64_MAX;
  expect_accepted(FORWARD, &a);
  cr_expect_arr_eq(a.attention.lse.data, unmasked, sizeof unmasked);
}

Test(attention, empty_tensors_need_no_data) {
  for (int axis = 0; axis < 3; axis++) {
    arguments a = sized(axis == 0 ? 0 : 2, axis == 1 ? 0 : 3, axis == 2 ? 0 : 4, 8);
    const ig_tensor empty = a.attention.q;
    a.attention.lse = ig_tensor3(NULL, IG_F32, empty.shape[0], empty.shape[2], empty.shape[1]);
    a.grads = (ig_attention_grads){
        .size = sizeof a.grads, .d_o = empty, .dq = empty, .dk = empty, .dv = empty};
    a.keep =
        ig_tensor4(NULL, IG_U8, empty.shape[0], empty.shape[2], empty.shape[1], empty.shape[1]);
    a.context = plain_arguments().context;
    for (entry which = FORWARD; which <= DROPOUT_MASK; which++) expect_accepted(which, &a);
  }
}
