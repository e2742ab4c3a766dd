/* llm.c gives cudaMemAdvise a device number, a form that CUDA 13 dropped. This brings it back. */
#ifndef ISOGRAD_LLMC_CUDA13_H
#define ISOGRAD_LLMC_CUDA13_H

#include <cuda_runtime_api.h>

#if CUDART_VERSION >= 13000
inline cudaError_t cudaMemAdvise(const void *data, size_t bytes, cudaMemoryAdvise advice,
                                 int device) {
  const cudaMemLocationType type =
      device == cudaCpuDeviceId ? cudaMemLocationTypeHost : cudaMemLocationTypeDevice;
  return cudaMemAdvise(data, bytes, advice, cudaMemLocation{type, device});
}
#endif

#endif
