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

static float *random_floats(int count) {
  float *data = allocate(count * sizeof *data);
  for (int i = 0; i < count; i++) data[i] = (float)drand48();
  return data;
}

static ig_tensor rows_of(float *data, int rows) { return ig_tensor2(data, IG_F32, rows, WIDTH); }

/* A token's picks are a bag. A pick's id is its slot: its row among the experts' inputs. */
static ig_rows bags(float *slots, float *tokens, const int32_t *ids, const int32_t *offsets) {
  return (ig_rows){.size = sizeof(ig_rows),
                   .table = rows_of(slots, SLOTS),
                   .ids = ig_tensor1(ids, IG_I32, SLOTS),
                   .values = rows_of(tokens, TOKENS),
                   .overwrite = true,
                   .offsets = ig_tensor1(offsets, IG_I32, TOKENS + 1)};
}

int main(void) {
  int32_t *slot = allocate(SLOTS * sizeof *slot);
  int32_t *offsets = allocate((TOKENS + 1) * sizeof *offsets);
  for (int t = 0; t <= TOKENS; t++) offsets[t] = t * PICKS;
  int expert[SLOTS];
  for (int i = 0; i < SLOTS; i++) expert[i] = (int)(lrand48() % EXPERTS);
  float scale[SLOTS]; /* of each slot's expert; an expert's slots lie together */
  for (int e = 0, next = 0; e < EXPERTS; e++) {
    for (int i = 0; i < SLOTS; i++) {
      if (expert[i] == e) scale[slot[i] = next++] = (float)e + 1;
    }
  }
  float *x = random_floats(TOKENS * WIDTH), *d_x = random_floats(TOKENS * WIDTH);
  float *y = random_floats(TOKENS * WIDTH), *d_y = random_floats(TOKENS * WIDTH);
  float *h = random_floats(SLOTS * WIDTH), *d_h = random_floats(SLOTS * WIDTH);
  float *gates = random_floats(SLOTS), *d_gates = random_floats(SLOTS);
  const ig_rows dispatch = bags(h, x, slot, offsets), d_dispatch = bags(d_h, d_x, slot, offsets);
  ig_rows combine = bags(h, y, slot, offsets), d_combine = bags(d_h, d_y, slot, offsets);
  combine.weights = d_combine.weights = ig_tensor1(gates, IG_F32, SLOTS);

  size_t for_gather = 0;
  check(ig_gather_workspace(&context, &combine, &for_gather));
  check(ig_scatter_add_workspace(&context, &d_combine, &context.workspace_bytes));
  if (for_gather > context.workspace_bytes) context.workspace_bytes = for_gather;
  context.workspace = allocate(context.workspace_bytes);

  check(ig_scatter_add(&context, &dispatch));
  for (int i = 0; i < SLOTS * WIDTH; i++) h[i] *= scale[i / WIDTH];
  check(ig_gather(&context, &combine));

  const ig_rows both = bags(h, d_y, slot, offsets);
  const ig_tensor dots = ig_tensor1(d_gates, IG_F32, SLOTS);
  check(ig_gather_dot(&context, &both, &dots));
  check(ig_scatter_add(&context, &d_combine));
  for (int i = 0; i < SLOTS * WIDTH; i++) d_h[i] *= scale[i / WIDTH];
  check(ig_gather(&context, &d_dispatch));

  for (int t = 0; t < TOKENS; t++) {
    double gain = 0, dot = 0, error = 0;
    for (int i = offsets[t]; i < offsets[t + 1]; i++) gain += gates[i] * scale[slot[i]];
    for (int i = t * WIDTH; i < (t + 1) * WIDTH; i++) {
      error += fabs(y[i] - gain * x[i]) + fabs(d_x[i] - gain * d_y[i]);
      dot += x[i] * d_y[i];
    }
    for (int i = offsets[t]; i < offsets[t + 1]; i++)
      error += fabs(d_gates[i] - scale[slot[i]] * dot);
    if (!(error < 1e-3)) errx(1, "token %d is wrong", t);
  }
  puts("the layer and its gradients match plain loops");
}
