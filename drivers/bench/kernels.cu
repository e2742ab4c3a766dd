// Makes and digests tensors where they are: moving them over the bus would outlast the benchmark.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <curand_kernel.h>

#include "drivers/bench/device.h"

namespace {

constexpr int kBlocks = 1024;
constexpr int kThreads = 256;
constexpr int kGridThreads = kBlocks * kThreads;

__device__ int grid_thread() { return static_cast<int>(blockIdx.x * kThreads + threadIdx.x); }

template <typename Element>
__global__ void fill_normal(Element *data, int64_t count, uint64_t seed, float deviation) {
  curandStatePhilox4_32_10_t state;
  curand_init(seed, grid_thread(), 0, &state);
  for (int64_t i = grid_thread(); i < count; i += kGridThreads)
    data[i] = deviation * curand_normal(&state);
}

template <typename Element>
__global__ void fill_every(Element *data, int64_t step, int64_t count, float value) {
  for (int64_t i = grid_thread(); i < count; i += kGridThreads) data[i * step] = value;
}

// The hash is an integer sum of mixed (position, value) pairs, so its order does not matter.
template <typename Element>
__global__ void digest(const Element *data, int64_t count, bench_digest *total) {
  bench_digest own = {};
  for (int64_t i = grid_thread(); i < count; i += kGridThreads) {
    float value = data[i];
    uint64_t mixed = (static_cast<uint64_t>(i) << 32 | __float_as_uint(value)) * 0x9e3779b97f4a7c15;
    own.hash += (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9;
    own.not_finite += !isfinite(value);
  }
  atomicAdd(&total->hash, own.hash);
  if (own.not_finite) atomicAdd(&total->not_finite, own.not_finite);
}

template <typename Launch>
void launch_on(const ig_tensor *tensor, Launch launch) {
  int64_t count = bench_elements(tensor);
  if (tensor->dtype == IG_BF16) launch(static_cast<__nv_bfloat16 *>(tensor->data), count);
  if (tensor->dtype == IG_F16) launch(static_cast<__half *>(tensor->data), count);
  if (tensor->dtype == IG_F32) launch(static_cast<float *>(tensor->data), count);
  bench_require(cudaGetLastError(), "launching a benchmark kernel");
}

}  // namespace

void bench_fill_normal(const ig_tensor *tensor, uint64_t seed, float deviation) {
  launch_on(tensor, [=](auto *data, int64_t count) {
    fill_normal<<<kBlocks, kThreads>>>(data, count, seed, deviation);
  });
}

void bench_fill_every(const ig_tensor *tensor, int64_t first, int64_t step, int64_t count,
                      float value) {
  launch_on(tensor, [=](auto *data, int64_t) {
    fill_every<<<kBlocks, kThreads>>>(data + first, step, count, value);
  });
}

bench_digest bench_digest_of(const ig_tensor *tensor) {
  static bench_buffer buffer;
  auto *total = static_cast<bench_digest *>(bench_reserve(&buffer, sizeof(bench_digest)));
  BENCH_REQUIRE(cudaMemsetAsync(total, 0, sizeof *total));
  launch_on(tensor,
            [=](auto *data, int64_t count) { digest<<<kBlocks, kThreads>>>(data, count, total); });
  bench_digest result = {};
  BENCH_REQUIRE(cudaMemcpy(&result, total, sizeof result, cudaMemcpyDeviceToHost));
  return result;
}
