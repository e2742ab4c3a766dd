/* A group's memory: CUDA's stream-ordered pool on a GPU, and otherwise the host's. */
#include <stdlib.h>
#include <string.h>

#include "group.h"

#ifdef COMM_HAS_CUDA
#include "comm_cuda.h"
#endif

void *cp_allocate(const cp_group *group, size_t bytes) {
  enum { ALIGNMENT = 256 };
  bytes += bytes == 0;
  void *data = NULL;
#ifdef COMM_HAS_CUDA
  if (group->context.backend != IG_CPU) {
    COMM_CUDA(cudaMallocAsync(&data, bytes, group->context.stream));
    return data;
  }
#endif
  (void)group;
  if (posix_memalign(&data, ALIGNMENT, bytes)) comm_abort("out of memory for %zu bytes", bytes);
  return data;
}

void cp_free(const cp_group *group, void *data) {
#ifdef COMM_HAS_CUDA
  if (data && group->context.backend != IG_CPU) {
    COMM_CUDA(cudaFreeAsync(data, group->context.stream));
    return;
  }
#endif
  (void)group;
  free(data);
}

void cp_upload(const cp_group *group, void *to, const void *host, size_t bytes) {
#ifdef COMM_HAS_CUDA
  if (group->context.backend != IG_CPU) {
    COMM_CUDA(cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, group->context.stream));
    COMM_CUDA(cudaStreamSynchronize(group->context.stream));
    return;
  }
#endif
  (void)group;
  memcpy(to, host, bytes);
}
