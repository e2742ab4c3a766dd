/* Several responses train on one copy of their prompt, through a page table. The results are
 * checked against a batch that repeats the prompt. With IG_EXAMPLE_CUDA it runs on the GPU. */
#include <err.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "isograd.h"

#ifdef IG_EXAMPLE_CUDA
#include <cuda_runtime.h>
static ig_context context = {.size = sizeof context, .backend = IG_CUDA};
static void *allocate(size_t bytes) {
  void *data = NULL;
  if (cudaMallocManaged(&data, bytes, cudaMemAttachGlobal)) errx(1, "no memory, or no GPU");
  return memset(data, 0, bytes);
}
static bool finish(void) { return cudaDeviceSynchronize() == cudaSuccess; }
#else
static ig_context context = {.size = sizeof context, .backend = IG_CPU};
static void *allocate(size_t bytes) { return calloc(bytes, 1); }
static bool finish(void) { return true; }
#endif

enum { PAGE = 16, PROMPT = 3 * PAGE, RESPONSE = 2 * PAGE, RESPONSES = 3, HEADS = 2, DIM = 64 };
enum { TOKENS = PROMPT + RESPONSES * RESPONSE, SEQ = PROMPT + RESPONSE, WIDTH = HEADS * DIM };
enum { Q, K, V, D_O, O, DQ, DK, DV, TENSORS };

static void check(ig_status status) {
  if (status != IG_OK) errx(1, "%s", ig_last_error());
}

static ig_tensor zeros(int64_t batch, int64_t rows) {
  return ig_tensor4(allocate(sizeof(float[batch][rows][WIDTH])), IG_F32, batch, rows, HEADS, DIM);
}

static int32_t *copy_of(const void *integers, size_t bytes) {
  return memcpy(allocate(bytes), integers, bytes);
}

/* Both passes of causal attention on `t`, with the sequences that `a` describes. */
static void train(ig_attention a, const ig_tensor t[TENSORS]) {
  const int64_t *n = t[Q].shape;
  a.size = sizeof a;
  a.mask = IG_MASK_CAUSAL;
  a.q = t[Q];
  a.k = t[K];
  a.v = t[V];
  a.o = t[O];
  a.lse = ig_tensor3(allocate(sizeof(float[n[0]][HEADS][n[1]])), IG_F32, n[0], HEADS, n[1]);
  const ig_attention_grads grads = {
      .size = sizeof grads, .d_o = t[D_O], .dq = t[DQ], .dk = t[DK], .dv = t[DV]};
  size_t forward_bytes = 0;
  size_t backward_bytes = 0;
  check(ig_attention_forward_workspace(&context, &a, &forward_bytes));
  check(ig_attention_backward_workspace(&context, &a, &grads, &backward_bytes));
  context.workspace_bytes = forward_bytes > backward_bytes ? forward_bytes : backward_bytes;
  context.workspace = allocate(context.workspace_bytes + 1);
  check(ig_attention_forward(&context, &a));
  check(ig_attention_backward(&context, &a, &grads));
  if (!finish()) errx(1, "the GPU failed");
}

/* Each tensor holds every token once: the prompt, and then the responses. The queries are packed,
 * and the keys are the same rows seen as pages. */
static void train_shared(ig_tensor t[TENSORS]) {
  /* The prompt is a sequence of its own, and its pages start each response's row of the table. The
   * mask ends at the last key, so a response's queries see all of the prompt. */
  const int32_t pages[][SEQ / PAGE] = {
      {0, 1, 2}, {0, 1, 2, 3, 4}, {0, 1, 2, 5, 6}, {0, 1, 2, 7, 8}};
  const int32_t keys[] = {PROMPT, SEQ, SEQ, SEQ};
  const int32_t starts[] = {0, PROMPT, SEQ, SEQ + RESPONSE, TOKENS};
  train(
      (ig_attention){
          .page_table = ig_tensor2(copy_of(pages, sizeof pages), IG_I32, 1 + RESPONSES, SEQ / PAGE),
          .seqlens_k = ig_tensor1(copy_of(keys, sizeof keys), IG_I32, 1 + RESPONSES),
          .cu_seqlens_q = ig_tensor1(copy_of(starts, sizeof starts), IG_I32, 2 + RESPONSES)},
      t);
}

/* Where element i of the batch that repeats the prompt lies among the shared tokens. */
static int shared_index(int i) {
  const int within = i % (SEQ * WIDTH);
  return within < PROMPT * WIDTH ? within : within + i / (SEQ * WIDTH) * RESPONSE * WIDTH;
}

static float *at(ig_tensor tensor, int i) { return (float *)tensor.data + i; }

int main(void) {
  ig_tensor shared[TENSORS];
  ig_tensor repeated[TENSORS];
  for (int t = 0; t < TENSORS; t++) {
    const bool paged = t == K || t == V || t == DK || t == DV;
    shared[t] = paged ? zeros(TOKENS / PAGE, PAGE) : zeros(1, TOKENS);
    repeated[t] = zeros(RESPONSES, SEQ);
  }
  for (int t = Q; t <= D_O; t++) {
    for (int i = 0; i < TOKENS * WIDTH; i++) *at(shared[t], i) = (float)(2 * drand48() - 1);
    for (int i = 0; i < RESPONSES * SEQ * WIDTH; i++) {
      /* The loss counts the prompt once, so its later copies get no gradient. */
      const bool is_later_copy = i >= SEQ * WIDTH && shared_index(i) < PROMPT * WIDTH;
      if (t != D_O || !is_later_copy) *at(repeated[t], i) = *at(shared[t], shared_index(i));
    }
  }
  train_shared(shared);
  train((ig_attention){0}, repeated);

  for (int i = 0; i < RESPONSES * SEQ * WIDTH; i++) {
    if (*at(repeated[O], i) != *at(shared[O], shared_index(i))) errx(1, "O differs");
    for (int t = DQ; t <= DV; t++) *at(shared[t], shared_index(i)) -= *at(repeated[t], i);
  }
  for (int t = DQ; t <= DV; t++) {
    for (int i = 0; i < TOKENS * WIDTH; i++) {
      if (!(fabsf(*at(shared[t], i)) < 1e-5F)) errx(1, "d%c differs", "QKV"[t - DQ]);
    }
  }
  printf("%d tokens in place of %d: O is equal, and the prompt has the sum of its gradients\n",
         TOKENS, RESPONSES * SEQ);
}
