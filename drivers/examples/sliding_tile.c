/* Training steps with sliding-tile attention: the tokens of a small video learn to make their
 * self-attention give a target. With IG_EXAMPLE_CUDA it runs on the GPU, in managed memory. */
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

enum { HEADS = 2, DIM = 64, WIDTH = HEADS * DIM, STEPS = 3, WORKSPACE_BYTES = 16 << 20 };

static void check(ig_status status) {
  if (status != IG_OK) errx(1, "%s", ig_last_error());
}

/* Gives a row-major tensor memory, of four bytes an element whatever its type. */
static ig_tensor made(ig_tensor tensor) {
  tensor.data = allocate((size_t)(tensor.shape[0] * tensor.strides[0]) * 4);
  if (tensor.data == NULL) errx(1, "no memory, or no GPU");
  return tensor;
}

static ig_tensor as_rows(ig_tensor x) { return ig_tensor2(x.data, x.dtype, x.shape[1], WIDTH); }

static void gather(ig_tensor table, ig_tensor ids, ig_tensor values) {
  check(ig_gather(&context, &(ig_rows){sizeof(ig_rows), table, ids, values}));
}

int main(void) {
  const ig_canvas video = {sizeof video, .extent = {4, 16, 12}, .tile = {4, 4, 4},
                           .text_tokens = 9};
  const int32_t windows[HEADS][3] = {{1, 3, 3}, {1, 1, 2}};
  ig_sliding_tile_sizes sizes;
  check(ig_sliding_tile_shape(&video, &sizes));
  const int64_t tokens = sizes.tokens;
  const ig_tensor spans = ig_tensor2(windows, IG_I32, HEADS, 3);
  const ig_tensor mask = made(ig_tensor4(NULL, IG_U8, 1, HEADS, sizes.blocks, sizes.blocks));
  const ig_tensor to_tiles = made(ig_tensor1(NULL, IG_I32, tokens));
  const ig_tensor to_canvas = made(to_tiles);
  check(ig_sliding_tile_mask(&video, &spans, &mask));
  check(ig_sliding_tile_order(&video, &to_tiles, &to_canvas));

  const ig_tensor learned = made(ig_tensor2(NULL, IG_F32, tokens, WIDTH));
  const ig_tensor errors = made(learned);
  ig_tensor rate = made(ig_tensor1(NULL, IG_F32, tokens));
  rate.strides[0] = 0;
  *(float *)rate.data = -0.1F;
  for (int i = 0; i < tokens * WIDTH; i++) ((float *)learned.data)[i] = sinf((float)i) / 8;
  context.workspace = made(ig_tensor1(NULL, IG_F32, WORKSPACE_BYTES / 4)).data;
  context.workspace_bytes = WORKSPACE_BYTES; /* a real program asks ig_attention_*_workspace */

  const ig_tensor x = made(ig_tensor4(NULL, IG_BF16, 1, tokens, HEADS, DIM));
  const ig_attention attention = {sizeof attention,
                                  .q = x,
                                  .k = x,
                                  .v = x,
                                  .o = made(x),
                                  .lse = made(ig_tensor3(NULL, IG_F32, 1, HEADS, tokens)),
                                  .block_mask = mask,
                                  .block_q = sizes.block,
                                  .block_k = sizes.block};
  const ig_attention_grads grads = {sizeof grads, .d_o = made(x), .dq = made(x), .dk = made(x),
                                    .dv = made(x)};
  for (int step = 1; step <= STEPS; step++) {
    gather(learned, to_tiles, as_rows(x));
    check(ig_attention_forward(&context, &attention));
    gather(as_rows(attention.o), to_canvas, errors);
    if (!finish()) errx(1, "the GPU failed");
    double loss = 0;
    for (int i = 0; i < tokens * WIDTH; i++) {
      const double error = ((float *)errors.data)[i] -= (float)(i % DIM) / DIM;
      loss += error * error / 2;
    }
    printf("step %d loss %.4f\n", step, loss / (double)(tokens * WIDTH));

    gather(errors, to_tiles, as_rows(grads.d_o));
    check(ig_attention_backward(&context, &attention, &grads));
    const ig_tensor gradients[] = {grads.dq, grads.dk, grads.dv};
    for (int i = 0; i < 3; i++) {
      const ig_rows update = {sizeof update, learned, to_tiles, as_rows(gradients[i]), rate};
      check(ig_scatter_add(&context, &update));
    }
  }
  if (!finish()) errx(1, "the GPU failed");
}
