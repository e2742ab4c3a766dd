/* The GPU's memory and copies. The other ops are in products_cuda.c and kernels.cu. */
#include <string.h>

#include "kernels.h"
#include "message.h"

enum { STAGES = 8, STAGE_BYTES = 1 << 20 };

/* Uploads pass through a ring of pinned buffers, so that the host can run steps ahead. */
static struct {
  void *pinned;
  cudaEvent_t sent;
} stages[STAGES];

void train_check_cuda(cudaError_t error, const char *what) {
  if (error != cudaSuccess) train_fail("CUDA failed in %s: %s", what, cudaGetErrorString(error));
}

static void *device_alloc(size_t bytes) {
  void *data = NULL;
  const cudaError_t error = cudaMalloc(&data, bytes);
  if (error == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return NULL;
  }
  train_check_cuda(error, "alloc");
  train_check_cuda(cudaMemset(data, 0, bytes), "alloc");
  return data;
}

static void device_free(void *data) { train_check_cuda(cudaFree(data), "free"); }

static void upload(void *to, const void *host, size_t bytes) {
  static int next;
  for (size_t at = 0; at < bytes; at += STAGE_BYTES, next = (next + 1) % STAGES) {
    const size_t part = bytes - at < STAGE_BYTES ? bytes - at : STAGE_BYTES;
    void *pinned = stages[next].pinned;
    train_check_cuda(cudaEventSynchronize(stages[next].sent), "the work before an upload");
    memcpy(pinned, (const char *)host + at, part);
    train_check_cuda(cudaMemcpyAsync((char *)to + at, pinned, part, cudaMemcpyHostToDevice, NULL),
                     "upload");
    train_check_cuda(cudaEventRecord(stages[next].sent, NULL), "upload");
  }
}

static void download(void *host, const void *from, size_t bytes) {
  train_check_cuda(cudaMemcpy(host, from, bytes, cudaMemcpyDeviceToHost),
                   "the work before a download");
}

const char *train_gpu_name(const char **why_not) {
  static struct cudaDeviceProp properties;
  int device = 0;
  cudaError_t error = cudaGetDevice(&device);
  if (error == cudaSuccess) error = cudaGetDeviceProperties(&properties, device);
  if (error != cudaSuccess) {
    *why_not = error == cudaErrorInsufficientDriver ? "no NVIDIA driver, or one too old"
                                                    : cudaGetErrorString(error);
    return NULL;
  }
  *why_not = "this one is older than sm_80";
  return properties.major >= 8 ? properties.name : NULL;
}

const train_ops *train_cuda_ops(void) {
  static train_ops ops = {
      .backend = IG_CUDA,
      .narrow = IG_BF16,
      .wide = IG_F32,
      .alloc = device_alloc,
      .free = device_free,
      .upload = upload,
      .download = download,
  };
  if (ops.multiply) return &ops;
  train_set_products(&ops);
  for (int i = 0; i < STAGES; i++) {
    train_check_cuda(cudaMallocHost(&stages[i].pinned, STAGE_BYTES), "start-up");
    train_check_cuda(cudaEventCreateWithFlags(&stages[i].sent, cudaEventDisableTiming), "start-up");
  }
  train_set_kernels(&ops);
  return &ops;
}
