#include "drivers/bench/attention.h"

#include <err.h>
#include <stdlib.h>

#include "drivers/bench/check.h"
#include "drivers/bench/device.h"

enum { Q, K, V, D_O, O, LSE, DQ, DK, DV, WORKSPACE, BUFFERS };
static bench_buffer buffers[BUFFERS];

typedef struct {
  ig_context context;
  ig_attention attention;
  ig_attention_grads grads;
  bench_pass pass;
} attention_call;

static ig_tensor output(int buffer, ig_tensor like) {
  like.data = bench_reserve(&buffers[buffer], bench_bytes(&like));
  return like;
}

static ig_tensor input(int buffer, ig_tensor like) {
  ig_tensor tensor = output(buffer, like);
  bench_fill_normal(&tensor, (uint64_t)buffer);
  return tensor;
}

static attention_call call_for(const bench_row *row) {
  ig_dtype dtype = (ig_dtype)row->dtype;
  ig_tensor queries = ig_tensor4(NULL, dtype, row->batch, row->seq, row->heads, row->dim);
  ig_tensor keys = ig_tensor4(NULL, dtype, row->batch, row->seq, row->kv_heads, row->dim);
  attention_call call = {.context = {.size = sizeof call.context},
                         .attention = {.size = sizeof call.attention, .mask = (ig_mask)row->mask},
                         .grads = {.size = sizeof call.grads}};
  call.attention.q = input(Q, queries);
  call.attention.k = input(K, keys);
  call.attention.v = input(V, keys);
  call.attention.o = output(O, queries);
  call.attention.lse = output(LSE, ig_tensor3(NULL, IG_F32, row->batch, row->heads, row->seq));
  call.grads.d_o = input(D_O, queries);
  call.grads.dq = output(DQ, queries);
  call.grads.dk = output(DK, keys);
  call.grads.dv = output(DV, keys);
  return call;
}

static double flops(const bench_row *row, bench_pass pass) {
  double scores = (double)(row->batch * row->heads * row->seq) * (double)row->seq;
  if (row->mask == IG_MASK_CAUSAL) scores /= 2;
  return (pass == BENCH_FORWARD ? 4 : 10) * scores * (double)row->dim;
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
  } outputs[BENCH_PASSES][4] = {{{"O", &call->attention.o}, {"LSE", &call->attention.lse}},
                                {{"dQ", &call->grads.dq},
                                 {"dK", &call->grads.dk},
                                 {"dV", &call->grads.dv}}},
    *own = outputs[call->pass];
  for (int i = 0; own[i].name; i++)
    BENCH_REQUIRE(cudaMemsetAsync(own[i].tensor->data, byte, bench_bytes(own[i].tensor), NULL));
  if (call->context.workspace_bytes)
    BENCH_REQUIRE(
        cudaMemsetAsync(call->context.workspace, byte, call->context.workspace_bytes, NULL));
  enqueue_again(call);
  bench_require(cudaDeviceSynchronize(), result->kernels);
  uint64_t hash = 0;
  for (int i = 0; own[i].name; i++) {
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
    bench_check(&call->attention, &call->grads, call->pass, result);
    if (run_over(call, 0, result) != result->hash) bench_fail(result, "two runs differ in bits");
  }
  if (*result->failure || !options->timed[call->pass]) return;
  if (bench_measure(enqueue_again, call, options, &result->time)) {
    result->tflops = flops(row, call->pass) / result->time.gpu_us * 1e-6;
  } else {
    bench_fail(result, "the host could not stay ahead of the GPU");
  }
}

void bench_attention(const bench_row *row, const bench_options *options,
                     bench_result results[BENCH_PASSES]) {
  attention_call call = call_for(row);
  run_pass(&call, row, options, &results[BENCH_FORWARD]);
  if (!options->timed[BENCH_BACKWARD]) return;
  call.pass = BENCH_BACKWARD;
  if (*results[BENCH_FORWARD].failure) {
    bench_fail(&results[BENCH_BACKWARD], "it needs the forward");
  } else {
    run_pass(&call, row, options, &results[BENCH_BACKWARD]);
  }
}
