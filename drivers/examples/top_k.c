/* Training steps with top-k attention. Each query names its own keys, and all heads share one
 * latent whose first columns are V. The queries and the latent learn to give a target. With
 * IG_EXAMPLE_CUDA it runs on the GPU, in managed memory. */
#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "isograd.h"
#ifdef IG_EXAMPLE_CUDA
#include <cuda_runtime.h>
static ig_context context = {.size = sizeof context, .backend = IG_CUDA};
static void *allocate(size_t bytes) {
  void *data = NULL;
  if (cudaMallocManaged(&data, bytes, cudaMemAttachGlobal)) errx(1, "no memory, or no GPU");
  return data;
}
static bool finish(void) { return cudaDeviceSynchronize() == cudaSuccess; }
#else
static ig_context context = {.size = sizeof context, .backend = IG_CPU};
static void *allocate(size_t bytes) { return malloc(bytes); }
static bool finish(void) { return true; }
#endif

enum { TOKENS = 96, HEADS = 4, DIM = 48, DIM_V = 32, SLOTS = 8, STEPS = 3 };

static void check(ig_status status) {
  if (status != IG_OK || !finish()) errx(1, "%s", status ? ig_last_error() : "the GPU failed");
}

static ig_tensor new_rows(ig_dtype dtype, int heads, int width) {
  return ig_tensor4(allocate(sizeof(float) * TOKENS * heads * width), dtype, 1, TOKENS, heads,
                    width);
}

static ig_tensor first_columns(ig_tensor latent) {
  latent.shape[3] = DIM_V;
  return latent;
}

int main(void) {
  const ig_tensor latent = new_rows(IG_F32, 1, DIM);
  const ig_tensor d_latent = new_rows(IG_F32, 1, DIM);
  const ig_attention attention = {
      sizeof attention,
      .q = new_rows(IG_F32, HEADS, DIM),
      .k = latent,
      .v = first_columns(latent),
      .o = new_rows(IG_F32, HEADS, DIM_V),
      .lse = ig_tensor3(allocate(sizeof(float[HEADS][TOKENS])), IG_F32, 1, HEADS, TOKENS),
      .key_ids = new_rows(IG_I32, 1, SLOTS),
      .key_weights = new_rows(IG_F32, 1, SLOTS)};
  /* With dv as the same view of dk, d_latent gets their sum. */
  const ig_attention_grads grads = {sizeof grads, .d_o = new_rows(IG_F32, HEADS, DIM_V),
                                    .dq = new_rows(IG_F32, HEADS, DIM), .dk = d_latent,
                                    .dv = first_columns(d_latent)};
  size_t forward_bytes = 0;
  check(ig_attention_forward_workspace(&context, &attention, &forward_bytes));
  check(ig_attention_backward_workspace(&context, &attention, &grads, &context.workspace_bytes));
  if (forward_bytes > context.workspace_bytes) context.workspace_bytes = forward_bytes;
  context.workspace = allocate(context.workspace_bytes);

  /* In an indexer's place, slot j looks j * j tokens back. A negative id leaves it empty. */
  int32_t *ids = attention.key_ids.data;
  for (int i = 0; i < TOKENS * SLOTS; i++) ids[i] = i / SLOTS - (i % SLOTS) * (i % SLOTS);
  float *q = attention.q.data;
  float *k = latent.data;
  float *errors = grads.d_o.data;
  for (int i = 0; i < TOKENS * HEADS * DIM; i++) q[i] = cosf((float)i);
  for (int i = 0; i < TOKENS * DIM; i++) k[i] = sinf((float)i);
  for (int step = 1; step <= STEPS; step++) {
    check(ig_attention_forward(&context, &attention));
    double loss = 0;
    for (int i = 0; i < TOKENS * HEADS * DIM_V; i++) {
      errors[i] = ((float *)attention.o.data)[i] - (float)(i % DIM_V) / DIM_V;
      loss += errors[i] * errors[i] / (2 * TOKENS * HEADS * DIM_V);
    }
    /* An indexer would learn to predict these weights. A query's add up to its heads. */
    double weight = 0;
    for (int i = 0; i < TOKENS * SLOTS; i++) weight += ((float *)attention.key_weights.data)[i];
    printf("step %d loss %.4f, a query's weights sum to %.3f\n", step, loss, weight / TOKENS);

    check(ig_attention_backward(&context, &attention, &grads));
    for (int i = 0; i < TOKENS * HEADS * DIM; i++) q[i] -= 0.05F * ((float *)grads.dq.data)[i];
    for (int i = 0; i < TOKENS * DIM; i++) k[i] -= 0.05F * ((float *)d_latent.data)[i];
  }
}
