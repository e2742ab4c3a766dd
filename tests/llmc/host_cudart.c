/* The CUDA runtime calls that the shim makes, on host memory, which the simulator's kernels take.
 */
#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz/harness/tensor.h"

cudaError_t cudaMalloc(void **devPtr, size_t size) {
  *devPtr = malloc(size);
  if (!*devPtr) return cudaErrorMemoryAllocation;
  memset(*devPtr, IGH_POISON, size);
  return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr) {
  free(devPtr);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
  (void)stream;
  memset(devPtr, value, count);
  return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "no error";
}
