/* Asking the CUDA runtime for the driver's functions spares users a link to libcuda. */
#ifndef IG_CORE_DEVICE_DRIVER_FUNCTION_H
#define IG_CORE_DEVICE_DRIVER_FUNCTION_H

#include <cuda_runtime_api.h>

/* For functions that have kept their type from CUDA 12.0 to 12.4. Stores NULL if there is none. */
static inline cudaError_t ig_find_driver_function(const char *name, void **function) {
#if CUDART_VERSION >= 12050
  return cudaGetDriverEntryPointByVersion(name, function, 12000, cudaEnableDefault, NULL);
#else
  return cudaGetDriverEntryPoint(name, function, cudaEnableDefault, NULL);
#endif
}

#endif
