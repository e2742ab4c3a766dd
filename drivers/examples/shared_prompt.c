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
enum { Q, K, V, D_O, O, DQ, DK, DV, TENSORS };

/* All that the library reads and writes. `shared` holds every token once: the prompt, and then the
 * responses. `repeated` has a copy of the prompt before each response. */
static struct {
  float shared[TENSORS][TOKENS * WIDTH], repeated[TENSORS][RESPONSES * SEQ * WIDTH];
  float lse[RESPONSES * SEQ * HEADS];
  struct sequences {
    int32_t pages[1 + RESPONSES][SEQ / PAGE], keys[1 + RESPONSES], starts[2 + RESPONSES];
  } sequences;
} * memory;

static void check(ig_status status) {
  if (status != IG_OK) errx(1, "%s", ig_last_error());
}

/* Both passes of causal attention on `t`, with the sequences that `a` describes. */
static void train(ig_attention a, const ig_tensor t[TENSORS]) {
  a.size = sizeof a;
  a.mask = IG_MASK_CAUSAL;
  a.q = t[Q];
  a.k = t[K];
  a.v = t[V];
  a.o = t[O];
  a.lse = ig_tensor3(memory->lse, IG_F32, a.q.shape[0], HEADS, a.q.shape[1]);
  const ig_attention_grads grads = {
      .size = sizeof grads, .d_o = t[D_O], .dq = t[DQ], .dk = t[DK], .dv = t[DV]};
  size_t forward_bytes = 0;
  size_t backward_bytes = 0;
  check(ig_attention_forward_workspace(&context, &a, &forward_bytes));
  check(ig_attention_backward_workspace(&context, &a, &grads, &backward_bytes));
  context.workspace_bytes = forward_bytes > backward_bytes ? forward_bytes : backward_bytes;
  context.workspace = allocate(context.workspace_bytes);
  check(ig_attention_forward(&context, &a));
  check(ig_attention_backward(&context, &a, &grads));
  if (!finish()) errx(1, "the GPU failed");
}

/* The queries are packed, and the keys are the same rows seen as pages. */
static void train_shared(void) {
  ig_tensor t[TENSORS];
  for (int i = 0; i < TENSORS; i++) {
    const bool paged = i == K || i == V || i == DK || i == DV;
    const int64_t rows = paged ? PAGE : TOKENS;
    t[i] = ig_tensor4(memory->shared[i], IG_F32, TOKENS / rows, rows, HEADS, DIM);
  }
  /* The prompt is a sequence of its own, and its pages start each response's row of the table. The
   * causal mask ends at the last key, so a response's queries see all of the prompt. */
  struct sequences *s = &memory->sequences;
  *s = (struct sequences){.pages = {{0, 1, 2}, {0, 1, 2, 3, 4}, {0, 1, 2, 5, 6}, {0, 1, 2, 7, 8}},
                          .keys = {PROMPT, SEQ, SEQ, SEQ},
                          .starts = {0, PROMPT, SEQ, SEQ + RESPONSE, TOKENS}};
  const ig_attention paged = {.page_table = ig_tensor2(s->pages, IG_I32, 1 + RESPONSES, SEQ / PAGE),
                              .seqlens_k = ig_tensor1(s->keys, IG_I32, 1 + RESPONSES),
                              .cu_seqlens_q = ig_tensor1(s->starts, IG_I32, 2 + RESPONSES)};
  train(paged, t);
}

static void train_repeated(void) {
  ig_tensor t[TENSORS];
  for (int i = 0; i < TENSORS; i++)
    t[i] = ig_tensor4(memory->repeated[i], IG_F32, RESPONSES, SEQ, HEADS, DIM);
  train((ig_attention){0}, t);
}

/* Where element i of a repeated tensor lies in the shared one. */
static int shared_index(int i) {
  const int within = i % (SEQ * WIDTH);
  return within < PROMPT * WIDTH ? within : within + i / (SEQ * WIDTH) * RESPONSE * WIDTH;
}

int main(void) {
  memory = allocate(sizeof *memory);
  for (int t = Q; t <= D_O; t++) {
    for (int i = 0; i < TOKENS * WIDTH; i++) memory->shared[t][i] = (float)(2 * drand48() - 1);
    for (int i = 0; i < RESPONSES * SEQ * WIDTH; i++) {
      /* The loss counts the prompt once, so its later copies get no gradient. */
      const bool is_later_copy = i >= SEQ * WIDTH && shared_index(i) < PROMPT * WIDTH;
      memory->repeated[t][i] = t == D_O && is_later_copy ? 0 : memory->shared[t][shared_index(i)];
    }
  }
  train_shared();
  train_repeated();

  for (int i = 0; i < RESPONSES * SEQ * WIDTH; i++) {
    if (memory->repeated[O][i] != memory->shared[O][shared_index(i)]) errx(1, "O differs");
    for (int t = DQ; t <= DV; t++) memory->shared[t][shared_index(i)] -= memory->repeated[t][i];
  }
  for (int t = DQ; t <= DV; t++) {
    for (int i = 0; i < TOKENS * WIDTH; i++) {
      if (!(fabsf(memory->shared[t][i]) < 1e-5F)) errx(1, "d%c differs", "QKV"[t - DQ]);
    }
  }
  printf("%d tokens in place of %d: O is equal, and the prompt has the sum of its gradients\n",
         TOKENS, RESPONSES * SEQ);
}
