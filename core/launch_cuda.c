/* core/launch.h on the CUDA runtime. */
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>
#include <stdatomic.h>

#include "core/backend.h"
#include "core/launch.h"
#include "core/report.h"

enum { DEFAULT_SHARED_LIMIT = 48 * 1024, HOPPER = 90 };

static const ig_kernel *first_kernel;

const ig_kernel *ig_kernel_enlist(const ig_kernel *kernel) {
  const ig_kernel *former = first_kernel;
  first_kernel = kernel;
  return former;
}

static ig_status check(cudaError_t error, const char *what) {
  if (error == cudaSuccess) return IG_OK;
  return ig_fail(IG_CUDA_ERROR, "%s: %s", what, cudaGetErrorString(error));
}

ig_status ig_device_open(const ig_context *context, ig_device *device) {
  int ordinal = 0;
  const cudaError_t error = cudaGetDevice(&ordinal);
  if (error != cudaSuccess) {
    return ig_fail(IG_NO_DEVICE, "context.backend asks for a GPU, and CUDA finds none: %s",
                   cudaGetErrorString(error));
  }
  int major = 0;
  int minor = 0;
  int sms = 0;
  IG_TRY(check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal), "GPU"));
  IG_TRY(check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, ordinal), "GPU"));
  IG_TRY(check(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, ordinal), "GPU"));
  if (major < 8) {
    return ig_fail(IG_UNSUPPORTED, "the GPU is sm_%d%d; the kernels need sm_80 or later", major,
                   minor);
  }
  if (context->max_sms > 0 && context->max_sms < sms) sms = context->max_sms;
  *device = (ig_device){.arch = 10 * major + minor, .sms = sms, .stream = context->stream};
  return IG_OK;
}

ig_status ig_device_preload(void) {
  ig_device device = {0};
  IG_TRY(ig_device_open(&(ig_context){.size = sizeof(ig_context)}, &device));
  for (const ig_kernel *kernel = first_kernel; kernel != NULL; kernel = kernel->next) {
    if (kernel->hopper_only && device.arch != HOPPER) continue;
    struct cudaFuncAttributes attributes;
    IG_TRY(check(cudaFuncGetAttributes(&attributes, kernel->entry), kernel->name));
  }
  return IG_OK;
}

ig_status ig_launch(const ig_device *device, const ig_kernel *kernel, int blocks,
                    const void *params, ig_launch_order order) {
  if (kernel->shared_bytes > DEFAULT_SHARED_LIMIT) {
    IG_TRY(check(cudaFuncSetAttribute(kernel->entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      kernel->shared_bytes),
                 kernel->name));
  }
  cudaLaunchAttribute overlap = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                 .val.programmaticStreamSerializationAllowed = 1};
  const cudaLaunchConfig_t config = {
      .gridDim = {(unsigned)blocks, 1, 1},
      .blockDim = {(unsigned)kernel->threads, 1, 1},
      .dynamicSmemBytes = (size_t)kernel->shared_bytes,
      .stream = device->stream,
      .attrs = &overlap,
      .numAttrs = order == IG_OVERLAP_PREVIOUS && device->arch == HOPPER};
  void *arguments[] = {(void *)params};
  return check(cudaLaunchKernelExC(&config, kernel->entry, arguments), kernel->name);
}

/* Asking the runtime for the driver's function spares users a link to libcuda. */
static ig_status find_encoder(PFN_cuTensorMapEncodeTiled_v12000 *encoder) {
  static _Atomic(PFN_cuTensorMapEncodeTiled_v12000) cached;
  *encoder = atomic_load(&cached);
  if (*encoder != NULL) return IG_OK;
  IG_TRY(check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)encoder, 12000,
                                                cudaEnableDefault, NULL),
               "cuTensorMapEncodeTiled"));
  if (*encoder == NULL) return ig_fail(IG_CUDA_ERROR, "the driver lacks cuTensorMapEncodeTiled");
  atomic_store(&cached, *encoder);
  return IG_OK;
}

ig_status ig_tile_map_encode(const ig_tile_map_shape *shape, ig_tile_map *map) {
  PFN_cuTensorMapEncodeTiled_v12000 encode = NULL;
  IG_TRY(find_encoder(&encode));
  const cuuint32_t box[IG_TILE_MAP_RANK] = {64, shape->box_rows, 1, 1, 1};
  const cuuint32_t steps[IG_TILE_MAP_RANK] = {1, 1, 1, 1, 1};
  CUresult result = CUDA_SUCCESS;
  for (int attempt = 0; attempt < 2; attempt++) {
    result = encode((CUtensorMap *)map, CU_TENSOR_MAP_DATA_TYPE_UINT16, IG_TILE_MAP_RANK,
                    (void *)shape->base, shape->extents, shape->byte_strides, box, steps,
                    CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                    CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (result != CUDA_ERROR_INVALID_CONTEXT) break;
    /* A thread that has not used CUDA yet has no driver context. */
    int ordinal = 0;
    IG_TRY(check(cudaGetDevice(&ordinal), "GPU"));
    IG_TRY(check(cudaSetDevice(ordinal), "GPU"));
  }
  if (result == CUDA_SUCCESS) return IG_OK;
  return ig_fail(IG_CUDA_ERROR, "cuTensorMapEncodeTiled failed with error %d", (int)result);
}
