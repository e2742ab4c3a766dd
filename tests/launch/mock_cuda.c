#include "tests/launch/mock_cuda.h"

#include <string.h>

igt_mock_machine igt_mock;

static const igt_mock_gpu *gpu(void) { return &igt_mock.gpus[igt_mock.current]; }

/* NOLINTBEGIN(misc-unused-parameters): the signatures are CUDA's */

/* ---- The driver ---- */

static CUresult context_id(CUcontext context, unsigned long long *id) {
  *id = (unsigned long long)igt_mock.current + 1;
  return CUDA_SUCCESS;
}

static CUresult launch(const CUlaunchConfig *config, CUfunction function, void **params,
                       void **extra) {
  igt_mock.launches++;
  igt_mock.overlapped = false;
  for (const CUlaunchAttribute *at = config->attrs; at < config->attrs + config->numAttrs; at++) {
    igt_mock.overlapped |= at->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
                           at->value.programmaticStreamSerializationAllowed != 0;
  }
  return CUDA_SUCCESS;
}

static CUresult encode(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *base,
                       const cuuint64_t *extents, const cuuint64_t *strides, const cuuint32_t *box,
                       const cuuint32_t *steps, CUtensorMapInterleave interleave,
                       CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                       CUtensorMapFloatOOBfill fill) {
  igt_mock.maps++;
  const bool inside = (uintptr_t)base >= gpu()->first_base && (uintptr_t)base <= gpu()->last_base;
  return inside ? CUDA_SUCCESS : gpu()->map_error;
}

static cudaError_t find(const char *name, void **function) {
  *function = NULL;
  if (igt_mock.missing_function && strcmp(name, igt_mock.missing_function) == 0) return cudaSuccess;
  if (strcmp(name, "cuCtxGetId") == 0) *function = (void *)context_id;
  if (strcmp(name, "cuLaunchKernelEx") == 0) *function = (void *)launch;
  if (strcmp(name, "cuTensorMapEncodeTiled") == 0) *function = (void *)encode;
  return cudaSuccess;
}

/* ---- The runtime ---- */

#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus) {
  return find(symbol, funcPtr);
}
#else
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *driverStatus) {
  return find(symbol, funcPtr);
}
#endif

const char *cudaGetErrorString(cudaError_t error) { return "the mock's error"; }

cudaError_t cudaGetDevice(int *device) {
  *device = igt_mock.current;
  return gpu()->arch != 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device) {
  igt_mock.current = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
  const int arch = igt_mock.gpus[device].arch;
  switch (attr) {
    case cudaDevAttrComputeCapabilityMajor:
      *value = arch / 10;
      return cudaSuccess;
    case cudaDevAttrComputeCapabilityMinor:
      *value = arch % 10;
      return cudaSuccess;
    case cudaDevAttrMultiProcessorCount:
      *value = 4;
      return cudaSuccess;
    default:
      return cudaErrorInvalidValue;
  }
}

/* As after a compilation by the driver, the binary is always the GPU's own. */
cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func) {
  igt_mock_entry *entry = (igt_mock_entry *)func;
  entry->loads++;
  *attr = (struct cudaFuncAttributes){
      .ptxVersion = entry->compiled_for != 0 ? entry->compiled_for : gpu()->compiled_for,
      .binaryVersion = gpu()->arch};
  return gpu()->load_error;
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *functionPtr, const void *symbolPtr) {
  *functionPtr = (cudaFunction_t)symbolPtr;
  return gpu()->load_error;
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
  return gpu()->load_error;
}
/* NOLINTEND(misc-unused-parameters) */
