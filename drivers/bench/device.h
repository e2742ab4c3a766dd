/* The benchmark's own use of the GPU, all on the default stream. */
#ifndef BENCH_DEVICE_H
#define BENCH_DEVICE_H

#include <cuda_runtime_api.h>

#include "isograd.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Ends the program on an error: after a kernel's fault nothing more can run. */
void bench_require(cudaError_t error, const char *what);
#define BENCH_REQUIRE(call) bench_require(call, #call)

/* Memory that only grows, so that most rows allocate nothing. All zeros is empty. */
typedef struct {
  void *data;
  size_t bytes;
} bench_buffer;

void *bench_reserve(bench_buffer *buffer, size_t bytes);

/* The tensors below are row-major without gaps. */
int64_t bench_elements(const ig_tensor *tensor);
size_t bench_bytes(const ig_tensor *tensor);
/* Normal values of mean 0 for a bf16, f16 or f32 tensor. */
void bench_fill_normal(const ig_tensor *tensor, uint64_t seed, float deviation);
/* Sets `count` of its elements, `step` apart from element `first` on. */
void bench_fill_every(const ig_tensor *tensor, int64_t first, int64_t step, int64_t count,
                      float value);

typedef struct {
  unsigned long long hash, not_finite;
} bench_digest;

/* Of a whole bf16, f16 or f32 tensor. Waits for the GPU. */
bench_digest bench_digest_of(const ig_tensor *tensor);

#ifdef __cplusplus
}
#endif
#endif
