/* core/launch.h on the CUDA runtime. */
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>
#include <pthread.h>

#include "core/backend.h"
#include "core/launch.h"
#include "core/report.h"

enum { DEFAULT_SHARED_LIMIT = 48 * 1024, HOPPER = 90, RECENT_KERNELS = 32 };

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

static ig_status describe_gpu(int ordinal, ig_device *device) {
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
  *device = (ig_device){.arch = 10 * major + minor, .sms = sms};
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
    if (kernel->hopper_only && device.arch != HOPPER) continue;
    struct cudaFuncAttributes attributes;
    IG_TRY(check(cudaFuncGetAttributes(&attributes, kernel->entry), kernel->name));
  }
  return IG_OK;
}

/* Asking the runtime for the driver's functions spares users a link to libcuda. */
static struct {
  PFN_cuCtxGetId_v12000 context_id;
  PFN_cuLaunchKernelEx_v11060 launch;
  PFN_cuTensorMapEncodeTiled_v12000 encode;
} driver;

static void find_driver_functions(void) {
  const struct {
    const char *name;
    void **place;
  } functions[] = {{"cuCtxGetId", (void **)&driver.context_id},
                   {"cuLaunchKernelEx", (void **)&driver.launch},
                   {"cuTensorMapEncodeTiled", (void **)&driver.encode}};
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
    (void)cudaGetDriverEntryPointByVersion(functions[i].name, functions[i].place, 12000,
                                           cudaEnableDefault, NULL);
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

/* A kernel whose shared memory is allowed in a context, and its handle there. Looking either up at
 * every launch would cost host time. */
typedef struct {
  const ig_kernel *kernel;
  unsigned long long context;
  cudaFunction_t handle;
} ready_kernel;

static ig_status make_ready(const ig_kernel *kernel, cudaFunction_t *handle) {
  static _Thread_local ready_kernel recent[RECENT_KERNELS];
  static _Thread_local int oldest;
  ready_kernel ready = {kernel};
  IG_TRY(enter_context(&ready.context));
  for (const ready_kernel *known = recent; known < recent + RECENT_KERNELS; known++) {
    *handle = known->handle;
    if (known->kernel == kernel && known->context == ready.context) return IG_OK;
  }
  IG_TRY(check(cudaGetFuncBySymbol(&ready.handle, kernel->entry), kernel->name));
  if (kernel->shared_bytes > DEFAULT_SHARED_LIMIT) {
    IG_TRY(check(cudaFuncSetAttribute(kernel->entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      kernel->shared_bytes),
                 kernel->name));
  }
  recent[oldest] = ready;
  oldest = (oldest + 1) % RECENT_KERNELS;
  *handle = ready.handle;
  return IG_OK;
}

ig_status ig_launch(const ig_device *device, const ig_kernel *kernel, int blocks,
                    const void *params, ig_launch_order order) {
  cudaFunction_t handle = NULL;
  IG_TRY(make_ready(kernel, &handle));
  CUlaunchAttribute overlap = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
  const CUlaunchConfig config = {
      .gridDimX = (unsigned)blocks,
      .gridDimY = 1,
      .gridDimZ = 1,
      .blockDimX = (unsigned)kernel->threads,
      .blockDimY = 1,
      .blockDimZ = 1,
      .sharedMemBytes = (unsigned)kernel->shared_bytes,
      .hStream = device->stream,
      .attrs = &overlap,
      .numAttrs = order == IG_OVERLAP_PREVIOUS && device->arch == HOPPER};
  void *arguments[] = {(void *)params};
  return check_driver(driver.launch(&config, handle, arguments, NULL), kernel->name);
}

ig_status ig_tile_map_encode(const ig_tile_map_shape *shape, ig_tile_map *map) {
  unsigned long long context = 0;
  IG_TRY(enter_context(&context));
  const cuuint32_t box[IG_TILE_MAP_RANK] = {64, shape->box_rows, 1, 1, 1};
  const cuuint32_t steps[IG_TILE_MAP_RANK] = {1, 1, 1, 1, 1};
  return check_driver(
      driver.encode((CUtensorMap *)map, CU_TENSOR_MAP_DATA_TYPE_UINT16, IG_TILE_MAP_RANK,
                    (void *)shape->base, shape->extents, shape->byte_strides, box, steps,
                    CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                    CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "cuTensorMapEncodeTiled");
}
