/* Causal attention, forward and backward, with its gradients checked by finite differences.
 * With IG_EXAMPLE_CUDA it runs on the GPU, in managed memory. */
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

enum { BATCH = 2, SEQ = 100, HEADS = 2, DIM = 64, COUNT = BATCH * SEQ * HEADS * DIM };

static void check(ig_status status) {
  if (status != IG_OK) errx(1, "%s", ig_last_error());
}

/* f32 suits finite differences. IG_BF16 and IG_F16 take the fastest kernels. */
static ig_tensor random_tensor(void) {
  float *data = allocate(COUNT * sizeof *data);
  for (int i = 0; i < COUNT; i++) data[i] = (float)(2 * drand48() - 1);
  return ig_tensor4(data, IG_F32, BATCH, SEQ, HEADS, DIM);
}

static double dot(ig_tensor a, ig_tensor b) {
  if (!finish()) errx(1, "the GPU failed");
  double sum = 0;
  for (int i = 0; i < COUNT; i++) sum += (double)((float *)a.data)[i] * ((float *)b.data)[i];
  return sum;
}

static void move(ig_tensor x, float step, ig_tensor direction) {
  for (int i = 0; i < COUNT; i++) ((float *)x.data)[i] += step * ((float *)direction.data)[i];
}

int main(void) {
  float *lse = allocate(sizeof(float[BATCH][HEADS][SEQ]));
  const ig_attention attention = {.size = sizeof attention,
                                  .q = random_tensor(),
                                  .k = random_tensor(),
                                  .v = random_tensor(),
                                  .o = random_tensor(),
                                  .lse = ig_tensor3(lse, IG_F32, BATCH, HEADS, SEQ),
                                  .mask = IG_MASK_CAUSAL};
  const ig_attention_grads grads = {.size = sizeof grads,
                                    .d_o = random_tensor(),
                                    .dq = random_tensor(),
                                    .dk = random_tensor(),
                                    .dv = random_tensor()};

  /* One workspace, of the larger size, serves both passes. */
  size_t forward_bytes = 0;
  size_t backward_bytes = 0;
  check(ig_attention_forward_workspace(&context, &attention, &forward_bytes));
  check(ig_attention_backward_workspace(&context, &attention, &grads, &backward_bytes));
  context.workspace_bytes = forward_bytes > backward_bytes ? forward_bytes : backward_bytes;
  context.workspace = allocate(context.workspace_bytes);

  check(ig_attention_forward(&context, &attention));
  check(ig_attention_backward(&context, &attention, &grads));

  /* These are the gradients of dot(o, d_o), so they give its slope in any direction. */
  const ig_tensor inputs[] = {attention.q, attention.k, attention.v};
  const ig_tensor gradients[] = {grads.dq, grads.dk, grads.dv};
  const float step = 0.01F;
  for (int i = 0; i < 3; i++) {
    const double slope = dot(gradients[i], grads.d_o);
    double measured = 0;
    for (int side = -1; side <= 1; side += 2) {
      move(inputs[i], (float)side * step, grads.d_o);
      check(ig_attention_forward(&context, &attention));
      measured += side * dot(attention.o, grads.d_o) / (2 * step);
      move(inputs[i], (float)-side * step, grads.d_o);
    }
    printf("d%c: slope %.4f, measured %.4f\n", "qkv"[i], slope, measured);
    if (!(fabs(slope - measured) < 0.01 * fabs(measured))) errx(1, "the slopes differ");
  }
  puts("the gradients match finite differences");
}
