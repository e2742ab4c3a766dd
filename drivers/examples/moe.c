/* A mixture-of-experts layer's dispatch and combine, forward and backward, against plain loops.
 * Each expert only scales its rows. With IG_EXAMPLE_CUDA it runs on the GPU, in managed memory. */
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
enum { TOKENS = 512, EXPERTS = 8, PICKS = 2, SLOTS = TOKENS * PICKS, WIDTH = 64 };

static void check(ig_status status) {
  if (status != IG_OK || !finish()) errx(1, "%s", status ? ig_last_error() : "the GPU failed");
}

typedef struct {
  float *value, *gradient;
} pair;

static pair random_pair(int count) {
  float *data = allocate(2 * sizeof *data * count);
  for (int i = 0; i < 2 * count; i++) data[i] = (float)drand48();
  return (pair){data, data + count};
}

/* A token's picks are a bag. A pick's id is its slot: its row among the experts' inputs. */
static ig_rows bags(float *slots, float *tokens, const int32_t *ids, const int32_t *offsets) {
  return (ig_rows){.size = sizeof(ig_rows),
                   .table = ig_tensor2(slots, IG_F32, SLOTS, WIDTH),
                   .ids = ig_tensor1(ids, IG_I32, SLOTS),
                   .values = ig_tensor2(tokens, IG_F32, TOKENS, WIDTH),
                   .overwrite = true,
                   .offsets = ig_tensor1(offsets, IG_I32, TOKENS + 1)};
}

int main(void) {
  int32_t *slot = allocate(SLOTS * sizeof *slot);
  int32_t *offsets = allocate((TOKENS + 1) * sizeof *offsets);
  for (int t = 0; t <= TOKENS; t++) offsets[t] = t * PICKS;
  float scale[SLOTS]; /* of each slot's expert; an expert's slots lie together */
  for (int expert = 0, next = 0; expert < EXPERTS; expert++) {
    for (int i = 0; i < SLOTS; i++) {
      if (i * i / 7 % EXPERTS == expert) scale[slot[i] = next++] = (float)expert + 1;
    }
  }
  const pair x = random_pair(TOKENS * WIDTH);
  const pair h = random_pair(SLOTS * WIDTH);
  const pair y = random_pair(TOKENS * WIDTH);
  const pair gates = random_pair(SLOTS);
  const ig_rows dispatch = bags(h.value, x.value, slot, offsets);
  const ig_rows d_dispatch = bags(h.gradient, x.gradient, slot, offsets);
  const ig_rows both = bags(h.value, y.gradient, slot, offsets);
  ig_rows combine = bags(h.value, y.value, slot, offsets);
  ig_rows d_combine = bags(h.gradient, y.gradient, slot, offsets);
  combine.weights = d_combine.weights = ig_tensor1(gates.value, IG_F32, SLOTS);
  const ig_tensor dots = ig_tensor1(gates.gradient, IG_F32, SLOTS);
  size_t for_gather = 0;
  check(ig_gather_workspace(&context, &combine, &for_gather));
  check(ig_scatter_add_workspace(&context, &d_combine, &context.workspace_bytes));
  context.workspace = allocate(context.workspace_bytes += for_gather);

  check(ig_scatter_add(&context, &dispatch));
  for (int i = 0; i < SLOTS * WIDTH; i++) h.value[i] *= scale[i / WIDTH];
  check(ig_gather(&context, &combine));

  check(ig_gather_dot(&context, &both, &dots));
  check(ig_scatter_add(&context, &d_combine));
  for (int i = 0; i < SLOTS * WIDTH; i++) h.gradient[i] *= scale[i / WIDTH];
  check(ig_gather(&context, &d_dispatch));

  for (int t = 0; t < TOKENS; t++) {
    double gain = 0, dot = 0, error = 0;  // NOLINT(readability-isolate-declaration): three sums
    for (int i = offsets[t]; i < offsets[t + 1]; i++) gain += gates.value[i] * scale[slot[i]];
    for (int i = t * WIDTH; i < (t + 1) * WIDTH; i++) {
      error += fabs(y.value[i] - gain * x.value[i]) + fabs(x.gradient[i] - gain * y.gradient[i]);
      dot += x.value[i] * y.gradient[i];
    }
    for (int i = offsets[t]; i < offsets[t + 1]; i++)
      error += fabs(gates.gradient[i] - scale[slot[i]] * dot);
    if (!(error < 1e-3)) errx(1, "token %d is wrong", t);
  }
  puts("the layer and its gradients match plain loops");
}
