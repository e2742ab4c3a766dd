// Causal attention with dropout, forward and backward, captured once in a CUDA graph. Each replay
// draws a new dropout mask, and gives the very bits of direct calls.
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <err.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "isograd.h"

constexpr size_t kBatch = 2, kSeq = 512, kHeads = 4, kDim = 64;
constexpr size_t kCount = kBatch * kSeq * kHeads * kDim, kBytes = kCount * sizeof(__nv_bfloat16);

static void check(ig_status status) {
  if (status != IG_OK) errx(1, "%s", ig_last_error());
}

static void check(cudaError_t error) {
  if (error != cudaSuccess) errx(1, "%s", cudaGetErrorString(error));
}

static void *allocate(size_t bytes) {
  void *data = nullptr;
  check(cudaMalloc(&data, bytes));
  return data;
}

int main() {
  if (ig_preload() != IG_OK) errx(1, "no GPU to run on: %s", ig_last_error());
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));  // cudaMemcpy waits for such a stream, and the reverse
  ig_context context{sizeof context};
  context.stream = stream;

  ig_attention attention{sizeof attention};
  ig_attention_grads grads{sizeof grads};
  for (ig_tensor *tensor : {&attention.q, &attention.k, &attention.v, &attention.o, &grads.d_o,
                            &grads.dq, &grads.dk, &grads.dv}) {
    std::vector<__nv_bfloat16> values(kCount);
    for (auto &value : values) value = __double2bfloat16(2 * drand48() - 1);
    *tensor = ig_tensor4(allocate(kBytes), IG_BF16, kBatch, kSeq, kHeads, kDim);
    check(cudaMemcpy(tensor->data, values.data(), kBytes, cudaMemcpyHostToDevice));
  }
  void *lse = allocate(sizeof(float[kBatch][kHeads][kSeq]));
  attention.lse = ig_tensor3(lse, IG_F32, kBatch, kHeads, kSeq);
  attention.mask = IG_MASK_CAUSAL;
  attention.dropout = 0.1;
  attention.seed = 1234;
  // A graph fixes seed and offset. The kernels add this tensor to them when they run.
  attention.rng = ig_tensor1(allocate(sizeof(int64_t[2])), IG_I64, 2);

  size_t bytes[2] = {};
  check(ig_attention_forward_workspace(&context, &attention, &bytes[0]));
  check(ig_attention_backward_workspace(&context, &attention, &grads, &bytes[1]));
  context.workspace_bytes = std::max(bytes[0], bytes[1]);
  context.workspace = allocate(context.workspace_bytes);

  const auto both_passes = [&] {
    check(ig_attention_forward(&context, &attention));
    check(ig_attention_backward(&context, &attention, &grads));
  };
  const auto take_results = [&] {
    std::vector<char> bits;
    for (const ig_tensor &result : {attention.o, grads.dq, grads.dk, grads.dv}) {
      bits.resize(bits.size() + kBytes);
      check(cudaMemcpy(&bits[bits.size() - kBytes], result.data, kBytes, cudaMemcpyDeviceToHost));
      check(cudaMemsetAsync(result.data, 0xff, kBytes, stream));
    }
    return bits;
  };

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t step = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  both_passes();
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&step, graph));

  std::vector<char> previous;
  for (int64_t offset = 0; offset < 3; offset++) {
    const int64_t rng[2] = {0, offset};
    check(cudaMemcpy(attention.rng.data, rng, sizeof rng, cudaMemcpyHostToDevice));
    check(cudaGraphLaunch(step, stream));
    const std::vector<char> replayed = take_results();
    if (replayed == previous) errx(1, "two replays drew one dropout mask");
    both_passes();
    previous = take_results();
    if (replayed != previous) errx(1, "a replay differs from direct calls");
  }
  std::puts("three replays match direct calls, bit for bit");
}
