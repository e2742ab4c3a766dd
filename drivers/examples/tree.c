/* Training steps on a tree of tokens: a prompt, two responses, and two endings of the first. They
 * lie in one sequence, and key ranges show each token only what leads to it. The tokens learn to
 * make their self-attention give a target. With IG_EXAMPLE_CUDA it runs on the GPU, in managed
 * memory. */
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
  return cudaMallocManaged(&data, bytes, cudaMemAttachGlobal) == cudaSuccess ? data : NULL;
}
static bool finish(void) { return cudaDeviceSynchronize() == cudaSuccess; }
#else
static ig_context context = {.size = sizeof context, .backend = IG_CPU};
static void *allocate(size_t bytes) { return malloc(bytes); }
static bool finish(void) { return true; }
#endif

enum { NODES = 5, TOKENS = 400, DIM = 64, STEPS = 3 };

static void check(ig_status status) {
  if (status != IG_OK) errx(1, "%s", ig_last_error());
}

static void *allocated(size_t bytes) {
  void *data = allocate(bytes);
  if (data == NULL) errx(1, "no memory, or no GPU");
  return data;
}

static ig_tensor new_rows(void) {
  return ig_tensor4(allocated(sizeof(float[TOKENS][DIM])), IG_F32, 1, TOKENS, 1, DIM);
}

int main(void) {
  /* In depth-first order: the prompt, a response, its two endings, and the other response. */
  const int32_t starts[NODES + 1] = {0, 150, 220, 260, 310, TOKENS};
  const int32_t parents[NODES] = {-1, 0, 1, 1, 0};
  const ig_tensor offsets = ig_tensor1(starts, IG_I32, NODES + 1);
  const ig_tensor parent_ids = ig_tensor1(parents, IG_I32, NODES);
  const ig_tensor ranges =
      ig_tensor4(allocated(sizeof(int32_t[TOKENS][2])), IG_I32, 1, 1, TOKENS, 2);
  check(ig_tree_ranges(&offsets, &parent_ids, &ranges));

  const ig_tensor x = new_rows();
  const ig_attention attention = {
      sizeof attention,
      .q = x,
      .k = x,
      .v = x,
      .o = new_rows(),
      .lse = ig_tensor3(allocated(sizeof(float[TOKENS])), IG_F32, 1, 1, TOKENS),
      .key_ranges = ranges};
  const ig_attention_grads grads = {sizeof grads, .d_o = new_rows(), .dq = new_rows(),
                                    .dk = new_rows(), .dv = new_rows()};
  size_t forward_bytes = 0;
  size_t backward_bytes = 0;
  check(ig_attention_forward_workspace(&context, &attention, &forward_bytes));
  check(ig_attention_backward_workspace(&context, &attention, &grads, &backward_bytes));
  context.workspace_bytes = forward_bytes > backward_bytes ? forward_bytes : backward_bytes;
  context.workspace = allocated(context.workspace_bytes);

  float *learned = x.data;
  float *errors = grads.d_o.data;
  for (int i = 0; i < TOKENS * DIM; i++) learned[i] = sinf((float)i) / 8;
  for (int step = 1; step <= STEPS; step++) {
    check(ig_attention_forward(&context, &attention));
    if (!finish()) errx(1, "the GPU failed");
    double loss = 0;
    for (int i = 0; i < TOKENS * DIM; i++) {
      errors[i] = ((float *)attention.o.data)[i] - (float)(i % DIM) / DIM;
      loss += errors[i] * errors[i] / 2;
    }
    printf("step %d loss %.4f\n", step, loss / (TOKENS * DIM));

    check(ig_attention_backward(&context, &attention, &grads));
    if (!finish()) errx(1, "the GPU failed");
    const float *gradients[] = {grads.dq.data, grads.dk.data, grads.dv.data};
    for (int i = 0; i < TOKENS * DIM; i++) {
      learned[i] -= 0.1F * (gradients[0][i] + gradients[1][i] + gradients[2][i]);
    }
  }
}
