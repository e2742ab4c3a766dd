#include "drivers/bench/device.h"

#include <err.h>
#include <stdlib.h>

#include "support/element.h"

void bench_require(cudaError_t error, const char *what) {
  if (error != cudaSuccess) errx(EXIT_FAILURE, "%s: %s", what, cudaGetErrorString(error));
}

void *bench_reserve(bench_buffer *buffer, size_t bytes) {
  if (bytes > buffer->bytes) {
    BENCH_REQUIRE(cudaFree(buffer->data));
    bench_require(cudaMalloc(&buffer->data, bytes), "allocating on the GPU");
    buffer->bytes = bytes;
  }
  return buffer->data;
}

int64_t bench_elements(const ig_tensor *tensor) { return tensor->shape[0] * tensor->strides[0]; }

size_t bench_bytes(const ig_tensor *tensor) {
  return (size_t)bench_elements(tensor) * igh_dtype_bytes(tensor->dtype);
}
