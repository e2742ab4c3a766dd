/* The GPU's memory, copies and matrix products. The other ops are in kernels.cu. */
#include <cublas_v2.h>
#include <string.h>

#include "kernels.h"
#include "message.h"

enum { STAGES = 8, STAGE_BYTES = 1 << 20, CUBLAS_WORKSPACE_BYTES = 32 << 20 };

static cublasHandle_t cublas;

/* Uploads pass through a ring of pinned buffers, so that the host can run steps ahead. */
static struct {
  void *pinned;
  cudaEvent_t sent;
} stages[STAGES];

void train_check_cuda(cudaError_t error, const char *what) {
  if (error != cudaSuccess) train_fail("CUDA failed in %s: %s", what, cudaGetErrorString(error));
}

static void check_cublas(cublasStatus_t status, const char *what) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  train_fail("cuBLAS failed in %s: %s", what, cublasGetStatusString(status));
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

/* cuBLAS is column-major, so it is asked for out^T = b^T a^T. */
static void multiply(const train_product *p) {
  const float one = 1;
  const float zero = 0;
  check_cublas(cublasGemmEx(cublas, p->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                            p->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N, (int)p->n, (int)p->m,
                            (int)p->k, &one, p->b, CUDA_R_16BF, (int)(p->transpose_b ? p->k : p->n),
                            p->a, CUDA_R_16BF, (int)(p->transpose_a ? p->m : p->k), &zero, p->out,
                            p->wide_out ? CUDA_R_32F : CUDA_R_16BF, (int)p->n, CUBLAS_COMPUTE_32F,
                            CUBLAS_GEMM_DEFAULT),
               "multiply");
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

/* With one stream, a workspace of its own and atomics off (its default), cuBLAS repeats its bits.
 */
static void start_cublas(void) {
  void *workspace = NULL;
  train_check_cuda(cudaMalloc(&workspace, CUBLAS_WORKSPACE_BYTES), "start-up");
  check_cublas(cublasCreate(&cublas), "start-up");
  check_cublas(cublasSetWorkspace(cublas, workspace, CUBLAS_WORKSPACE_BYTES), "start-up");
  check_cublas(cublasSetMathMode(cublas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
               "start-up");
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
      .multiply = multiply,
  };
  if (cublas) return &ops;
  start_cublas();
  for (int i = 0; i < STAGES; i++) {
    train_check_cuda(cudaMallocHost(&stages[i].pinned, STAGE_BYTES), "start-up");
    train_check_cuda(cudaEventCreateWithFlags(&stages[i].sent, cudaEventDisableTiming), "start-up");
  }
  train_set_kernels(&ops);
  return &ops;
}
