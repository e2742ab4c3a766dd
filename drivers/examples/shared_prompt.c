/* Several responses train on one copy of their prompt, through a page table. The results are
 * checked against a batch that repeats the prompt. With IG_EXAMPLE_CUDA it runs on the GPU. */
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

enum { PAGE = 16, PROMPT = 3 * PAGE, RESPONSE = 2 * PAGE, RESPONSES = 3, HEADS = 2, DIM = 64 };
enum { TOKENS = PROMPT + RESPONSES * RESPONSE, SEQ = PROMPT + RESPONSE, WIDTH = HEADS * DIM };
enum { Q, K, V, D_O, O, DQ, DK, DV, TENSORS, REPEATED = RESPONSES * SEQ * WIDTH };

/* `shared` holds every token once, and `repeated` a copy of the prompt before each response. */
static struct {
  float shared[TENSORS][TOKENS * WIDTH], repeated[TENSORS][REPEATED], lse[REPEATED / DIM];
  struct sequences {
    int32_t pages[1 + RESPONSES][SEQ / PAGE], keys[1 + RESPONSES], starts[2 + RESPONSES];
  } sequences;
} * memory;

/* Both passes of causal attention. With pages, the queries are packed, and the keys are the same
 * rows seen as pages. Without, they are the batch that repeats the prompt. */
static void train(ig_attention a) {
  ig_attention_grads g = {.size = sizeof g};
  ig_tensor *t[TENSORS] = {&a.q, &a.k, &a.v, &g.d_o, &a.o, &g.dq, &g.dk, &g.dv};
  for (int i = 0; i < TENSORS; i++) {
    const int rows = i == K || i == V || i == DK || i == DV ? PAGE : TOKENS;
    *t[i] = a.page_table.ndim
                ? ig_tensor4(memory->shared[i], IG_F32, TOKENS / rows, rows, HEADS, DIM)
                : ig_tensor4(memory->repeated[i], IG_F32, RESPONSES, SEQ, HEADS, DIM);
  }
  a.lse = ig_tensor3(memory->lse, IG_F32, a.q.shape[0], HEADS, a.q.shape[1]);
  size_t bytes[2];
  if (ig_attention_forward_workspace(&context, &a, &bytes[0]) != IG_OK ||
      ig_attention_backward_workspace(&context, &a, &g, &bytes[1]) != IG_OK)
    errx(1, "%s", ig_last_error());
  context.workspace_bytes = bytes[0] > bytes[1] ? bytes[0] : bytes[1];
  context.workspace = allocate(context.workspace_bytes);
  if (ig_attention_forward(&context, &a) != IG_OK ||
      ig_attention_backward(&context, &a, &g) != IG_OK)
    errx(1, "%s", ig_last_error());
  if (!finish()) errx(1, "the GPU failed");
}

/* Where element i of a repeated tensor lies in the shared one. */
static int shared_index(int i) {
  return i % (SEQ * WIDTH) < PROMPT * WIDTH ? i % (SEQ * WIDTH)
                                            : i - i / (SEQ * WIDTH) * PROMPT * WIDTH;
}

int main(void) {
  memory = allocate(sizeof *memory);
  for (int t = Q; t <= D_O; t++) {
    for (int i = 0; i < TOKENS * WIDTH; i++) memory->shared[t][i] = (float)(2 * drand48() - 1);
    for (int i = 0; i < REPEATED; i++) {
      /* The loss counts the prompt once, so its later copies get no gradient. */
      const bool is_later_copy = i >= SEQ * WIDTH && shared_index(i) < PROMPT * WIDTH;
      memory->repeated[t][i] = t == D_O && is_later_copy ? 0 : memory->shared[t][shared_index(i)];
    }
  }
  /* The prompt is a sequence of its own, and its pages start each response's row of the table. The
   * causal mask ends at the last key, so a response's queries see all of the prompt. */
  struct sequences *s = &memory->sequences;
  *s = (struct sequences){.pages = {{0, 1, 2}, {0, 1, 2, 3, 4}, {0, 1, 2, 5, 6}, {0, 1, 2, 7, 8}},
                          .keys = {PROMPT, SEQ, SEQ, SEQ},
                          .starts = {0, PROMPT, SEQ, SEQ + RESPONSE, TOKENS}};
  train((ig_attention){.size = sizeof(ig_attention),
                       .mask = IG_MASK_CAUSAL,
                       .page_table = ig_tensor2(s->pages, IG_I32, 1 + RESPONSES, SEQ / PAGE),
                       .seqlens_k = ig_tensor1(s->keys, IG_I32, 1 + RESPONSES),
                       .cu_seqlens_q = ig_tensor1(s->starts, IG_I32, 2 + RESPONSES)});
  train((ig_attention){.size = sizeof(ig_attention), .mask = IG_MASK_CAUSAL});

  for (int i = 0; i < REPEATED; i++) {
    if (memory->repeated[O][i] != memory->shared[O][shared_index(i)]) errx(1, "O differs");
    for (int t = DQ; t <= DV; t++) memory->shared[t][shared_index(i)] -= memory->repeated[t][i];
  }
  for (int t = DQ; t <= DV; t++)
    for (int i = 0; i < TOKENS * WIDTH; i++)
      if (!(fabsf(memory->shared[t][i]) < 1e-5F)) errx(1, "d%c differs", "QKV"[t - DQ]);
  printf("%d tokens in place of %d: O is equal, and the prompt has the sum of its gradients\n",
         TOKENS, RESPONSES * SEQ);
}
