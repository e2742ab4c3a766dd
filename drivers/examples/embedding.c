/* An embedding's lookup and its gradient, which is a scatter-add, checked against plain loops.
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

enum { VOCABULARY = 1000, TOKENS = 4096, WIDTH = 64, PADDING = 0 };

static void check(ig_status status) {
  if (status != IG_OK) errx(1, "%s", ig_last_error());
}

static float *random_rows(int rows) {
  float *data = allocate(sizeof(float[WIDTH]) * rows);
  for (int i = 0; i < rows * WIDTH; i++) data[i] = (float)(2 * drand48() - 1);
  return data;
}

int main(void) {
  float *table = random_rows(VOCABULARY);
  float *d_table = random_rows(VOCABULARY);
  float *out = random_rows(TOKENS);
  float *d_out = random_rows(TOKENS);
  /* As in text, a few tokens are very common. */
  int32_t *ids = allocate(TOKENS * sizeof *ids);
  for (int i = 0; i < TOKENS; i++) ids[i] = (int32_t)pow(VOCABULARY, drand48()) - 1;
  /* Only the device sees the ids, so it reports a bad one here. */
  context.faults = allocate(sizeof *context.faults);
  *context.faults = 0;

  const ig_rows lookup = {.size = sizeof lookup,
                          .table = ig_tensor2(table, IG_F32, VOCABULARY, WIDTH),
                          .ids = ig_tensor1(ids, IG_I32, TOKENS),
                          .values = ig_tensor2(out, IG_F32, TOKENS, WIDTH)};
  const ig_rows gradient = {.size = sizeof gradient,
                            .table = ig_tensor2(d_table, IG_F32, VOCABULARY, WIDTH),
                            .ids = lookup.ids,
                            .values = ig_tensor2(d_out, IG_F32, TOKENS, WIDTH),
                            .has_padding_id = true,
                            .overwrite = true, /* leave it out to add to d_table */
                            .padding_id = PADDING};
  check(ig_scatter_add_workspace(&context, &gradient, &context.workspace_bytes));
  context.workspace = allocate(context.workspace_bytes);

  check(ig_gather(&context, &lookup));
  check(ig_scatter_add(&context, &gradient));
  if (!finish()) errx(1, "the GPU failed");
  if (*context.faults & IG_FAULT_BAD_ID) errx(1, "an id is outside the table");

  static double sums[VOCABULARY * WIDTH];
  for (int i = 0; i < TOKENS * WIDTH; i++) {
    const int32_t id = ids[i / WIDTH];
    if (out[i] != table[id * WIDTH + i % WIDTH]) errx(1, "out[%d] is wrong", i);
    if (id != PADDING) sums[id * WIDTH + i % WIDTH] += d_out[i];
  }
  for (int i = 0; i < VOCABULARY * WIDTH; i++) {
    if (!(fabs(d_table[i] - sums[i]) < 1e-4)) errx(1, "d_table[%d] is wrong", i);
  }
  puts("the lookup and its gradient match plain loops");
}
