/* A CUDA runtime call whose failure ends the job. */
#ifndef PARALLEL_COMM_CUDA_H
#define PARALLEL_COMM_CUDA_H

#include <cuda_runtime_api.h>

#include "comm.h"

static inline void comm_check_cuda(cudaError_t error, const char *call) {
  if (error != cudaSuccess) comm_abort("%s: %s", call, cudaGetErrorString(error));
}
#define COMM_CUDA(call) comm_check_cuda(call, #call)

#endif
