/* Device memory on the CUDA runtime. */
#include "support/require_cuda.h"

bool igh_has_device(void) {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

igh_gpu igh_gpu_facts(void) {
  int device = 0;
  int major = 0;
  int minor = 0;
  size_t free_bytes = 0;
  size_t bytes = 0;
  REQUIRE(cudaGetDevice(&device));
  REQUIRE(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  REQUIRE(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
  REQUIRE(cudaMemGetInfo(&free_bytes, &bytes));
  return (igh_gpu){10 * major + minor, bytes};
}

static void *device_alloc(size_t bytes) {
  void *data = NULL;
  REQUIRE(cudaMalloc(&data, bytes ? bytes : 1));
  return data;
}

/* Releases ignore errors: after a kernel's fault all of them fail, and the fault is the news. */
static void device_free(void *data) { (void)cudaFree(data); }
static void stream_free(void *stream) { (void)cudaStreamDestroy(stream); }
static void graph_free(void *graph) { (void)cudaGraphExecDestroy(graph); }

/* An upload from pageable memory, like a fill, may return before the bytes arrive. */
static void upload(void *to, const void *host, size_t bytes) {
  if (bytes) REQUIRE(cudaMemcpy(to, host, bytes, cudaMemcpyHostToDevice));
  REQUIRE(cudaStreamSynchronize(NULL));
}

static void download(void *host, const void *from, size_t bytes) {
  if (bytes) REQUIRE(cudaMemcpy(host, from, bytes, cudaMemcpyDeviceToHost));
}

static void enqueue_copy(void *stream, void *to, const void *from, size_t bytes) {
  if (bytes) REQUIRE(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream));
}

static void enqueue_fill(void *stream, void *to, int byte, size_t bytes) {
  if (bytes) REQUIRE(cudaMemsetAsync(to, byte, bytes, stream));
}

static void fill(void *to, int byte, size_t bytes) {
  enqueue_fill(NULL, to, byte, bytes);
  REQUIRE(cudaStreamSynchronize(NULL));
}

static const char *device_sync(void) {
  cudaError_t error = cudaDeviceSynchronize();
  return error == cudaSuccess ? NULL : cudaGetErrorString(error);
}

static void *stream_new(void) {
  cudaStream_t stream = NULL;
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

static void capture_begin(void *stream) {
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
}

static void *capture_end(void *stream) {
  cudaGraph_t graph = NULL;
  cudaGraphExec_t executable = NULL;
  REQUIRE(cudaStreamEndCapture(stream, &graph));
  REQUIRE(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  REQUIRE(cudaGraphDestroy(graph));
  return executable;
}

static void graph_launch(void *graph, void *stream) { REQUIRE(cudaGraphLaunch(graph, stream)); }

static void reset(void) { REQUIRE(cudaDeviceReset()); }

const igh_memory *igh_device_memory(void) {
  static const igh_memory device = {.alloc = device_alloc,
                                    .free = device_free,
                                    .upload = upload,
                                    .download = download,
                                    .fill = fill,
                                    .sync = device_sync,
                                    .stream_new = stream_new,
                                    .stream_free = stream_free,
                                    .enqueue_copy = enqueue_copy,
                                    .enqueue_fill = enqueue_fill,
                                    .capture_begin = capture_begin,
                                    .capture_end = capture_end,
                                    .graph_launch = graph_launch,
                                    .graph_free = graph_free,
                                    .reset = reset};
  return &device;
}
