#include "drivers/bench/attention.h"

#include <err.h>
#include <math.h>
#include <stdlib.h>

#include "drivers/bench/blocks.h"
#include "drivers/bench/check.h"
#include "drivers/bench/device.h"
#include "drivers/bench/patterns.h"
#include "support/memory.h"

enum {
  Q,
  K,
  V,
  D_O,
  O,
  LSE,
  DQ,
  DK,
  DV,
  WORKSPACE,
  SINK,
  D_SINK,
  BIAS,
  D_BIAS,
  ALIBI,
  STARTS,
  PAGES,
  LENGTHS,
  BLOCKS,
  PATTERN,
  BUFFERS
};
static bench_buffer buffers[BUFFERS];

enum { SINK_LOGIT = 20, SHARP_FACTOR = 8 };

typedef struct {
  ig_context context;
  ig_attention attention;
  ig_attention_grads grads;
  bench_pass pass;
  double shown; /* the share of the scores that blocks or a pattern leave */
  bench_sequences sequences;
} attention_call;

static ig_tensor output(int buffer, ig_tensor like) {
  like.data = bench_reserve(&buffers[buffer], bench_bytes(&like));
  return like;
}

static ig_tensor input(int buffer, ig_tensor like) {
  ig_tensor tensor = output(buffer, like);
  bench_fill_normal(&tensor, (uint64_t)buffer, 1);
  return tensor;
}

static ig_tensor uploaded(int buffer, ig_tensor host) {
  ig_tensor tensor = output(buffer, host);
  BENCH_REQUIRE(cudaMemcpy(tensor.data, host.data, bench_bytes(&host), cudaMemcpyHostToDevice));
  return tensor;
}

static ig_tensor alibi_slopes(int64_t heads) {
  float *slopes = igh_calloc(heads, sizeof *slopes);
  for (int64_t head = 0; head < heads; head++)
    slopes[head] = exp2f(-8 * (float)(head + 1) / (float)heads);
  ig_tensor tensor = uploaded(ALIBI, ig_tensor2(slopes, IG_F32, 1, heads));
  free(slopes);
  return tensor;
}

static void add_lengths(const bench_row *row, attention_call *call) {
  ig_attention *attention = &call->attention;
  const bench_sequences *all = &call->sequences;
  if (row->packed || row->chunk) {
    attention->cu_seqlens_q = uploaded(STARTS, ig_tensor1(all->starts_q, IG_I64, all->count + 1));
    attention->max_seqlen_q = row->chunk > row->queries ? row->chunk : row->queries;
  }
  if (row->packed) {
    attention->cu_seqlens_k = attention->cu_seqlens_q;
    attention->max_seqlen_q = attention->max_seqlen_k = row->seq;
  }
  if (row->page) {
    attention->page_table =
        uploaded(PAGES, ig_tensor2(all->pages, IG_I32, all->count, all->pages_each));
    attention->seqlens_k = uploaded(LENGTHS, ig_tensor1(all->lengths_k, IG_I64, all->count));
  }
}

/* The first column carries the sink: it is equal in every query, and 0 in every key but key 0. */
static void plant_sink(const bench_row *row, const attention_call *call) {
  const ig_tensor *q = &call->attention.q;
  const ig_tensor *k = &call->attention.k;
  const bench_sequences *all = &call->sequences;
  const float root = sqrtf(SINK_LOGIT * sqrtf((float)row->dim));
  bench_fill_every(q, 0, row->dim, bench_elements(q) / row->dim, root);
  bench_fill_every(k, 0, row->dim, bench_elements(k) / row->dim, 0);
  for (int64_t i = 0; i < all->count; i++) {
    const int64_t slab = all->pages ? all->pages[i * all->pages_each] : i;
    const int64_t first = row->packed ? all->starts_k[i] * k->strides[1] : slab * k->strides[0];
    bench_fill_every(k, first, k->strides[2], row->kv_heads, root);
  }
}

static void add_pattern(const bench_row *row, attention_call *call) {
  ig_attention *attention = &call->attention;
  ig_tensor *fields[] = {[BENCH_AS_RANGES] = &attention->key_ranges,
                         [BENCH_AS_BOOLEANS] = &attention->block_mask,
                         [BENCH_AS_BIAS] = &attention->bias};
  const ig_tensor on_host = bench_pattern_new(row);
  *fields[row->spelling] = uploaded(PATTERN, on_host);
  fields[row->spelling]->strides[1] = 0; /* so that the check finds it for any head */
  attention->block_q = attention->block_k = row->spelling == BENCH_AS_BOOLEANS;
  call->shown = bench_pattern_share(row);
  free(on_host.data);
}

static void add_options(const bench_row *row, attention_call *call) {
  ig_attention *attention = &call->attention;
  attention->softcap = row->softcap;
  attention->dropout = row->dropout;
  if (row->window) {
    attention->mask = IG_MASK_WINDOW;
    attention->window_left = row->window - 1;
  }
  if (row->sinks) {
    attention->sink = input(SINK, ig_tensor1(NULL, IG_F32, row->heads));
    call->grads.d_sink = output(D_SINK, attention->sink);
  }
  if (row->bias) {
    attention->bias =
        input(BIAS, ig_tensor4(NULL, attention->q.dtype, 1, row->heads, row->seq, row->seq));
    call->grads.d_bias = output(D_BIAS, attention->bias);
  }
  if (row->block || row->canvas) {
    const bench_blocks blocks = bench_blocks_new(row);
    attention->block_mask = uploaded(BLOCKS, blocks.mask);
    attention->block_q = attention->block_k = blocks.size;
    call->shown = blocks.shown;
    free(blocks.mask.data);
  }
  if (row->pattern) add_pattern(row, call);
  if (row->alibi) attention->alibi = alibi_slopes(row->heads);
}

static ig_tensor laid_out(const bench_row *row, int64_t batch, int64_t seq, int64_t heads,
                          int64_t dim) {
  ig_tensor tensor = ig_tensor4(NULL, (ig_dtype)row->dtype, batch, seq, heads, dim);
  if (row->bhsd) {
    tensor.strides[1] = dim;
    tensor.strides[2] = seq * dim;
  }
  return tensor;
}

static attention_call call_for(const bench_row *row) {
  attention_call call = {
      .context = {.size = sizeof call.context, .backend = (ig_backend)row->backend},
      .attention = {.size = sizeof call.attention, .mask = (ig_mask)row->mask},
      .grads = {.size = sizeof call.grads},
      .shown = 1,
      .sequences = bench_sequences_new(row)};
  int64_t batch = row->packed || row->chunk ? 1 : row->batch;
  int64_t seq_q = call.sequences.starts_q[row->batch] / batch;
  int64_t batch_k = row->page ? row->batch * call.sequences.pages_each : batch;
  int64_t seq = row->page ? row->page : call.sequences.starts_k[row->batch] / batch;
  int64_t dim_v = bench_row_dim_v(row);
  ig_tensor queries = laid_out(row, batch, seq_q, row->heads, row->dim);
  ig_tensor keys = laid_out(row, batch_k, seq, row->kv_heads, row->dim);
  ig_tensor values = laid_out(row, batch_k, seq, row->kv_heads, dim_v);
  ig_tensor results = laid_out(row, batch, seq_q, row->heads, dim_v);
  call.attention.q = input(Q, queries);
  call.attention.k = input(K, keys);
  call.attention.v = row->values == BENCH_V_IS_K ? call.attention.k : input(V, values);
  call.attention.v.shape[3] = dim_v;
  if (row->values == BENCH_V_TRANSPOSED) {
    call.attention.v.strides[1] = 1;
    call.attention.v.strides[2] = dim_v * seq;
    call.attention.v.strides[3] = seq;
  }
  call.attention.o = output(O, results);
  call.attention.lse = output(LSE, ig_tensor3(NULL, IG_F32, batch, row->heads, seq_q));
  call.grads.d_o = input(D_O, results);
  call.grads.dq = output(DQ, queries);
  call.grads.dk = output(DK, keys);
  call.grads.dv = output(DV, values);
  if (row->data == BENCH_SINK) plant_sink(row, &call);
  if (row->data == BENCH_SHARP) bench_fill_normal(&call.attention.q, Q, SHARP_FACTOR);
  add_lengths(row, &call);
  add_options(row, &call);
  return call;
}

static double flops(const bench_row *row, const attention_call *call) {
  return (call->pass == BENCH_FORWARD ? 1 : 2.5) * call->shown * bench_row_forward_flops(row);
}

static ig_status reserve_workspace(attention_call *call) {
  size_t bytes = 0;
  ig_status status =
      call->pass == BENCH_FORWARD
          ? ig_attention_forward_workspace(&call->context, &call->attention, &bytes)
          : ig_attention_backward_workspace(&call->context, &call->attention, &call->grads, &bytes);
  call->context.workspace = bench_reserve(&buffers[WORKSPACE], bytes);
  call->context.workspace_bytes = bytes;
  return status;
}

static ig_status enqueue(const attention_call *call) {
  return call->pass == BENCH_FORWARD
             ? ig_attention_forward(&call->context, &call->attention)
             : ig_attention_backward(&call->context, &call->attention, &call->grads);
}

static void enqueue_again(const void *call) {
  if (enqueue(call) != IG_OK) errx(EXIT_FAILURE, "a repeated call failed: %s", ig_last_error());
}

/* Runs the pass over outputs and a workspace of `byte`s, and returns the hash of its outputs. */
static uint64_t run_over(const attention_call *call, int byte, bench_result *result) {
  const struct {
    const char *name;
    const ig_tensor *tensor;
  } outputs[BENCH_PASSES][6] = {{{"O", &call->attention.o}, {"LSE", &call->attention.lse}},
                                {{"dQ", &call->grads.dq},
                                 {"dK", &call->grads.dk},
                                 {"dV", &call->grads.dv},
                                 {"dSink", &call->grads.d_sink},
                                 {"dBias", &call->grads.d_bias}}},
    *own = outputs[call->pass];
  for (int i = 0; own[i].name; i++)
    if (own[i].tensor->ndim)
      BENCH_REQUIRE(cudaMemsetAsync(own[i].tensor->data, byte, bench_bytes(own[i].tensor), NULL));
  if (call->context.workspace_bytes)
    BENCH_REQUIRE(
        cudaMemsetAsync(call->context.workspace, byte, call->context.workspace_bytes, NULL));
  enqueue_again(call);
  bench_require(cudaDeviceSynchronize(), result->kernels);
  uint64_t hash = 0;
  for (int i = 0; own[i].name; i++) {
    if (!own[i].tensor->ndim) continue;
    bench_digest digest = bench_digest_of(own[i].tensor);
    if (digest.not_finite)
      bench_fail(result, "%s has %llu elements that are unwritten or not finite", own[i].name,
                 digest.not_finite);
    hash = hash * 31 + digest.hash;
  }
  return hash;
}

static void run_pass(attention_call *call, const bench_row *row, const bench_options *options,
                     bench_result *result) {
  if (reserve_workspace(call) != IG_OK || enqueue(call) != IG_OK) {
    bench_fail(result, "refused: %s", ig_last_error());
    result->refused = true;
    return;
  }
  (void)snprintf(result->kernels, sizeof result->kernels, "%s", ig_last_kernels());
  cudaError_t error = cudaDeviceSynchronize();
  if (error != cudaSuccess) {
    bench_row_print(stderr, row);
    (void)fputs(call->pass == BENCH_FORWARD ? " forward\n" : " backward\n", stderr);
    bench_require(error, result->kernels);
  }
  if (options->check) {
    result->hash = run_over(call, 0xff, result); /* NaN in every float type */
    bench_check(&call->attention, &call->grads, &call->sequences, call->pass, result);
    if (run_over(call, 0, result) != result->hash) bench_fail(result, "two runs differ in bits");
  }
  if (*result->failure || !options->timed[call->pass]) return;
  if (bench_measure(enqueue_again, call, options, &result->time)) {
    result->tflops = flops(row, call) / result->time.gpu_us * 1e-6;
  } else {
    bench_fail(result, "the host could not stay ahead of the GPU");
  }
}

void bench_attention(const bench_row *row, const bench_options *options,
                     bench_result results[BENCH_PASSES]) {
  attention_call call = call_for(row);
  run_pass(&call, row, options, &results[BENCH_FORWARD]);
  call.pass = BENCH_BACKWARD;
  if (options->timed[BENCH_BACKWARD] && *results[BENCH_FORWARD].failure) {
    bench_fail(&results[BENCH_BACKWARD], "it needs the forward");
    results[BENCH_BACKWARD].refused = results[BENCH_FORWARD].refused;
  } else if (options->timed[BENCH_BACKWARD]) {
    run_pass(&call, row, options, &results[BENCH_BACKWARD]);
  }
  bench_sequences_free(&call.sequences);
}
