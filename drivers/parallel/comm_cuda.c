/* A rank's GPU, and MPI between buffers on GPUs. They are staged through pinned host memory, so
 * MPI need not know of CUDA. */
#include "comm_cuda.h"

#include <mpi.h>

#include "comm_link.h"

void comm_choose_gpu(void) {
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  int place = 0;
  MPI_Comm_rank(machine, &place);
  MPI_Comm_free(&machine);
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) == cudaSuccess && gpus > 0) COMM_CUDA(cudaSetDevice(place % gpus));
}

typedef struct {
  void *data;
  size_t bytes;
} stage;

typedef struct {
  comm_link link;
  comm_link *host;
  cudaStream_t stream;
  stage out, in;
} staged_link;

static void grow(stage *buffer, size_t bytes) {
  if (bytes <= buffer->bytes) return;
  COMM_CUDA(cudaFreeHost(buffer->data));
  COMM_CUDA(cudaMallocHost(&buffer->data, bytes));
  buffer->bytes = bytes;
}

static void copy_and_wait(const staged_link *staged, void *to, const void *from, size_t bytes) {
  if (bytes == 0) return;
  COMM_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, staged->stream));
  COMM_CUDA(cudaStreamSynchronize(staged->stream));
}

static staged_link *stage_out(comm_link *link, const void *send, size_t send_bytes,
                              size_t receive_bytes) {
  staged_link *staged = (staged_link *)link;
  grow(&staged->out, send_bytes);
  grow(&staged->in, receive_bytes);
  copy_and_wait(staged, staged->out.data, send, send_bytes);
  return staged;
}

static void send_receive(comm_link *link, const void *send, size_t send_bytes, int to,
                         void *receive, size_t receive_bytes, int from) {
  const staged_link *staged = stage_out(link, send, send_bytes, receive_bytes);
  comm_send_receive(staged->host, staged->out.data, send_bytes, to, staged->in.data, receive_bytes,
                    from);
  copy_and_wait(staged, receive, staged->in.data, receive_bytes);
}

static size_t total(const int *rows) {
  size_t sum = 0;
  for (int rank = 0; rank < comm_size(); rank++) sum += (size_t)rows[rank];
  return sum;
}

static void all_to_all_rows(comm_link *link, const void *send, const int *send_rows, void *receive,
                            const int *receive_rows, size_t row_bytes) {
  const size_t receive_bytes = total(receive_rows) * row_bytes;
  const staged_link *staged = stage_out(link, send, total(send_rows) * row_bytes, receive_bytes);
  comm_all_to_all_rows(staged->host, staged->out.data, send_rows, staged->in.data, receive_rows,
                       row_bytes);
  copy_and_wait(staged, receive, staged->in.data, receive_bytes);
}

static void all_gather(comm_link *link, const void *send, void *receive, size_t slice_bytes) {
  const size_t receive_bytes = (size_t)comm_size() * slice_bytes;
  const staged_link *staged = stage_out(link, send, slice_bytes, receive_bytes);
  comm_all_gather(staged->host, staged->out.data, staged->in.data, slice_bytes);
  copy_and_wait(staged, receive, staged->in.data, receive_bytes);
}

static void release(comm_link *link) {
  staged_link *staged = (staged_link *)link;
  COMM_CUDA(cudaFreeHost(staged->out.data));
  COMM_CUDA(cudaFreeHost(staged->in.data));
  comm_close(staged->host);
}

comm_link *comm_open_staged(void *stream) {
  staged_link *staged = comm_calloc(1, sizeof *staged);
  *staged = (staged_link){.link = {send_receive, all_to_all_rows, all_gather, release},
                          .host = comm_open_host(),
                          .stream = stream};
  return &staged->link;
}
