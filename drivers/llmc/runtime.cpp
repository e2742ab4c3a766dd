#include "runtime.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "shim.h"

namespace isograd_llmc {
namespace {

void require_cuda(const char *caller, cudaError_t error) {
  if (error != cudaSuccess) fail(caller, "%s", cudaGetErrorString(error));
}

/* Device memory that only grows, so that a training loop allocates in its first step alone. */
class Buffer {
 public:
  void *reserve(const char *caller, size_t bytes) {
    if (bytes <= bytes_) return data_;
    release(caller);
    const cudaError_t error = cudaMalloc(&data_, bytes);
    if (error != cudaSuccess) {
      fail(caller, "cannot allocate %zu bytes of workspace: %s", bytes, cudaGetErrorString(error));
    }
    bytes_ = bytes;
    return data_;
  }

  /* cudaFree waits for the kernels that still use the memory. */
  void release(const char *caller) {
    require_cuda(caller, cudaFree(data_));
    *this = {};
  }

 private:
  void *data_ = nullptr;
  size_t bytes_ = 0;
};

Buffer workspace;
Buffer zero;

}  // namespace

/* NOLINTNEXTLINE(cert-dcl50-cpp): the compiler checks the format */
void fail(const char *caller, const char *format, ...) {
  char reason[1024];
  va_list arguments;
  va_start(arguments, format);
  (void)std::vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  (void)std::fprintf(stderr, "isograd: %s: %s\n", caller, reason);
  std::exit(EXIT_FAILURE);
}

void require(const char *caller, ig_status status) {
  if (status != IG_OK) fail(caller, "%s", ig_last_error());
}

void lend_workspace(const char *caller, ig_context *context) {
  context->workspace = workspace.reserve(caller, context->workspace_bytes);
}

const void *device_zero(const char *caller, cudaStream_t stream) {
  void *word = zero.reserve(caller, sizeof(int32_t));
  require_cuda(caller, cudaMemsetAsync(word, 0, sizeof(int32_t), stream));
  return word;
}

}  // namespace isograd_llmc

/* A device or a library that cannot serve is refused before llm.c loads its model. */
void create_cudnn() { isograd_llmc::require(__func__, ig_preload()); }

void destroy_cudnn() {
  isograd_llmc::workspace.release(__func__);
  isograd_llmc::zero.release(__func__);
}
