/* A CUDA runtime call that a program cannot do without. */
#ifndef IGH_REQUIRE_CUDA_H
#define IGH_REQUIRE_CUDA_H

#include <cuda_runtime_api.h>

#include "support/memory.h"

static inline void igh_require_cuda(cudaError_t error, const char *call) {
  if (error != cudaSuccess) igh_die(call, cudaGetErrorString(error));
}
#define REQUIRE(call) igh_require_cuda(call, #call)

#endif
