/* core/device/launch.h on the CUDA runtime. */
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>
#include <pthread.h>

#include "core/base/backend.h"
#include "core/base/report.h"
#include "core/device/launch.h"

enum { DEFAULT_SHARED_LIMIT = 48 * 1024, RECENT_KERNELS = 32 };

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

/* ---- The driver ---- */

static struct {
  PFN_cuCtxGetId_v12000 context_id;
  PFN_cuLaunchKernelEx_v11060 launch;
  PFN_cuTensorMapEncodeTiled_v12000 encode;
} driver;

/* Asking the runtime for these spares users a link to libcuda. Their types are the same from CUDA
 * 12.0 to 12.4, and one that the driver lacks stays NULL. */
static void find_driver_functions(void) {
  const struct {
    const char *name;
    void **place;
  } functions[] = {{"cuCtxGetId", (void **)&driver.context_id},
                   {"cuLaunchKernelEx", (void **)&driver.launch},
                   {"cuTensorMapEncodeTiled", (void **)&driver.encode}};
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
#if CUDART_VERSION >= 12050
    (void)cudaGetDriverEntryPointByVersion(functions[i].name, functions[i].place, 12000,
                                           cudaEnableDefault, NULL);
#else
    (void)cudaGetDriverEntryPoint(functions[i].name, functions[i].place, cudaEnableDefault, NULL);
#endif
  }
}

/* The runtime numbers its errors as the driver does. */
static ig_status check_driver(CUresult result, const char *what) {
  return check((cudaError_t)result, what);
}

/* Comes before any other call to the driver. No two contexts of a process ever have one id. */
static ig_status enter_context(unsigned long long *id) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  (void)pthread_once(&once, find_driver_functions);
  if (!driver.context_id || !driver.launch || !driver.encode) {
    return ig_fail(IG_CUDA_ERROR, "the NVIDIA driver lacks functions of CUDA 12.0");
  }
  if (driver.context_id(NULL, id) == CUDA_SUCCESS) return IG_OK;
  /* A thread that has not used CUDA yet has no context. */
  int ordinal = 0;
  IG_TRY(check(cudaGetDevice(&ordinal), "GPU"));
  IG_TRY(check(cudaSetDevice(ordinal), "GPU"));
  return check_driver(driver.context_id(NULL, id), "GPU");
}

/* ---- Tile maps ---- */

static CUresult encode(const ig_tile_map_shape *shape, ig_tile_map *map) {
  const cuuint32_t heads = shape->box_heads > 0 ? shape->box_heads : 1;
  const cuuint32_t box[IG_TILE_MAP_RANK] = {64, shape->box_rows, heads, 1, 1};
  const cuuint32_t steps[IG_TILE_MAP_RANK] = {1, 1, 1, 1, 1};
  return driver.encode((CUtensorMap *)map, CU_TENSOR_MAP_DATA_TYPE_UINT16, IG_TILE_MAP_RANK,
                       (void *)shape->base, shape->extents, shape->byte_strides, box, steps,
                       CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                       CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

ig_status ig_tile_map_encode(const ig_tile_map_shape *shape, ig_tile_map *map) {
  unsigned long long context = 0;
  IG_TRY(enter_context(&context));
  return check_driver(encode(shape, map), "cuTensorMapEncodeTiled");
}

/* These are the extremes of what core/sm90/tile_map.c makes: a base in no allocation with strides
 * of 0, and a base below address 0 with the row axis twice. Neither depends on a call's pointers,
 * so a workspace query and both passes choose the same kernels. */
static ig_status try_tile_maps(bool *taken) {
  static const ig_tile_map_shape shapes[] = {
      {16, {64, 1, 1, 1, 1}, {0}, 64},
      {IG_TILE_MAP_BASES - 4096, {64, 129, 2, 129, 2}, {256, 128, 256, 32768}, 64}};
  unsigned long long context = 0;
  IG_TRY(enter_context(&context));
  *taken = true;
  for (size_t i = 0; i < sizeof shapes / sizeof *shapes && *taken; i++) {
    ig_tile_map map;
    const CUresult result = encode(&shapes[i], &map);
    *taken = result != CUDA_ERROR_INVALID_VALUE && result != CUDA_ERROR_NOT_SUPPORTED;
    /* Any other failure may pass, and must not change the kernels and so the bits. */
    if (*taken) IG_TRY(check_driver(result, "cuTensorMapEncodeTiled"));
  }
  return IG_OK;
}

/* ---- The device ---- */

/* The sm80 kernels share one architecture list, so a small one speaks for all. */
static ig_status check_code(int arch) {
  const ig_kernel *small = NULL;
  for (const ig_kernel *kernel = first_kernel; kernel != NULL; kernel = kernel->next) {
    if (kernel->isa == IG_ISA_sm80 && (small == NULL || kernel->threads < small->threads))
      small = kernel;
  }
  if (small == NULL) return IG_OK;
  struct cudaFuncAttributes attributes;
  const cudaError_t error = cudaFuncGetAttributes(&attributes, small->entry);
  switch (error) {
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
      return ig_fail(IG_UNSUPPORTED,
                     "the GPU is sm_%d, and this build has no code for it; build with %d in "
                     "IG_CUDA_ARCHITECTURES",
                     arch, arch);
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
      return ig_fail(IG_UNSUPPORTED,
                     "the GPU is sm_%d, for which this build has only PTX of CUDA %d.%d, and the "
                     "driver does not compile that (%s); update the driver, or build with %d in "
                     "IG_CUDA_ARCHITECTURES",
                     arch, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10,
                     cudaGetErrorString(error), arch);
    default:
      return check(error, small->name);
  }
}

static ig_status describe_gpu(int ordinal, ig_device *device) {
  int major = 0;
  int minor = 0;
  int sms = 0;
  IG_TRY(check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, ordinal), "GPU"));
  IG_TRY(check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, ordinal), "GPU"));
  IG_TRY(check(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, ordinal), "GPU"));
  ig_device found = {.arch = 10 * major + minor, .sms = sms, .all_sms = sms};
  for (int isa = 0; isa < IG_ISAS; isa++) found.runs[isa] = ig_arch_has(found.arch, (ig_isa)isa);
  if (!found.runs[IG_ISA_sm80]) {
    return ig_fail(IG_UNSUPPORTED, "the GPU is sm_%d%d; the kernels need sm_80 or later", major,
                   minor);
  }
  IG_TRY(check_code(found.arch));
  if (found.runs[IG_ISA_sm90a]) IG_TRY(try_tile_maps(&found.runs[IG_ISA_sm90a]));
  *device = found;
  return IG_OK;
}

ig_status ig_device_open(const ig_context *context, ig_device *device) {
  static _Thread_local ig_device last;
  static _Thread_local int last_ordinal = -1;
  int ordinal = 0;
  const cudaError_t error = cudaGetDevice(&ordinal);
  if (error != cudaSuccess) {
    return ig_fail(IG_NO_DEVICE, "context.backend asks for a GPU, and CUDA finds none: %s",
                   cudaGetErrorString(error));
  }
  if (ordinal != last_ordinal) IG_TRY(describe_gpu(ordinal, &last));
  last_ordinal = ordinal;
  *device = last;
  device->stream = context->stream;
  if (context->max_sms > 0 && context->max_sms < last.sms) device->sms = context->max_sms;
  return IG_OK;
}

ig_status ig_device_preload(void) {
  ig_device device = {0};
  IG_TRY(ig_device_open(&(ig_context){.size = sizeof(ig_context)}, &device));
  for (const ig_kernel *kernel = first_kernel; kernel != NULL; kernel = kernel->next) {
    if (!device.runs[kernel->isa]) continue;
    struct cudaFuncAttributes attributes;
    IG_TRY(check(cudaFuncGetAttributes(&attributes, kernel->entry), kernel->name));
  }
  return IG_OK;
}

/* ---- Launches ---- */

/* A kernel whose shared memory is allowed in a context, and its handle there. Looking either up at
 * every launch would cost host time. */
typedef struct {
  const ig_kernel *kernel;
  unsigned long long context;
  cudaFunction_t handle;
  bool can_wait; /* the code that the driver chose has ptx::wait_previous_kernel */
} ready_kernel;

static ig_status make_ready(const ig_kernel *kernel, ready_kernel *result) {
  static _Thread_local ready_kernel recent[RECENT_KERNELS];
  static _Thread_local int oldest;
  ready_kernel ready = {kernel};
  IG_TRY(enter_context(&ready.context));
  for (const ready_kernel *known = recent; known < recent + RECENT_KERNELS; known++) {
    if (known->kernel != kernel || known->context != ready.context) continue;
    *result = *known;
    return IG_OK;
  }
  IG_TRY(check(cudaGetFuncBySymbol(&ready.handle, kernel->entry), kernel->name));
  struct cudaFuncAttributes attributes;
  IG_TRY(check(cudaFuncGetAttributes(&attributes, kernel->entry), kernel->name));
  /* This is the architecture that the source was compiled for, whatever the GPU is. */
  ready.can_wait = attributes.ptxVersion >= IG_ARCH_HOPPER;
  if (kernel->shared_bytes > DEFAULT_SHARED_LIMIT) {
    IG_TRY(check(cudaFuncSetAttribute(kernel->entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      kernel->shared_bytes),
                 kernel->name));
  }
  recent[oldest] = ready;
  oldest = (oldest + 1) % RECENT_KERNELS;
  *result = ready;
  return IG_OK;
}

ig_status ig_launch(const ig_device *device, const ig_kernel *kernel, int blocks,
                    const void *params, ig_launch_order order) {
  const ig_block_size size = {kernel->threads, kernel->shared_bytes};
  return ig_launch_sized(device, kernel, blocks, size, params, order);
}

ig_status ig_launch_sized(const ig_device *device, const ig_kernel *kernel, int blocks,
                          ig_block_size size, const void *params, ig_launch_order order) {
  ready_kernel ready = {0};
  IG_TRY(make_ready(kernel, &ready));
  CUlaunchAttribute overlap = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
  const CUlaunchConfig config = {
      .gridDimX = (unsigned)blocks,
      .gridDimY = 1,
      .gridDimZ = 1,
      .blockDimX = (unsigned)size.threads,
      .blockDimY = 1,
      .blockDimZ = 1,
      .sharedMemBytes = (unsigned)size.shared_bytes,
      .hStream = device->stream,
      .attrs = &overlap,
      .numAttrs = order == IG_OVERLAP_PREVIOUS && device->arch == IG_ARCH_HOPPER && ready.can_wait};
  void *arguments[] = {(void *)params};
  return check_driver(driver.launch(&config, ready.handle, arguments, NULL), kernel->name);
}
