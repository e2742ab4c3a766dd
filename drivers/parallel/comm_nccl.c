/* NCCL between buffers on GPUs. MPI only introduces the ranks to each other. */
#include <mpi.h>
#include <nccl.h>
#include <stdlib.h>
#include <string.h>

#include "comm_cuda.h"
#include "comm_link.h"

typedef struct {
  comm_link link;
  ncclComm_t nccl;
  cudaStream_t stream;
} nccl_link;

static void check_nccl(ncclResult_t result, const char *call) {
  if (result == ncclSuccess) return;
  comm_abort("%s: %s; NCCL_DEBUG=WARN says more", call, ncclGetErrorString(result));
}
#define NCCL(call) check_nccl(call, #call)

/* Within a group. Both ends know a message's size, so both leave out an empty one. */
static void enqueue(comm_link *link, const void *send, size_t send_bytes, int to, void *receive,
                    size_t receive_bytes, int from) {
  const nccl_link *self = (nccl_link *)link;
  if (send_bytes) NCCL(ncclSend(send, send_bytes, ncclUint8, to, self->nccl, self->stream));
  if (receive_bytes) {
    NCCL(ncclRecv(receive, receive_bytes, ncclUint8, from, self->nccl, self->stream));
  }
}

static void send_receive(comm_link *link, const void *send, size_t send_bytes, int to,
                         void *receive, size_t receive_bytes, int from) {
  NCCL(ncclGroupStart());
  enqueue(link, send, send_bytes, to, receive, receive_bytes, from);
  NCCL(ncclGroupEnd());
}

static void all_to_all_rows(comm_link *link, const void *send, const int *send_rows, void *receive,
                            const int *receive_rows, size_t row_bytes) {
  const char *out = send;
  char *in = receive;
  NCCL(ncclGroupStart());
  for (int rank = 0; rank < comm_size(); rank++) {
    const size_t out_bytes = (size_t)send_rows[rank] * row_bytes;
    const size_t in_bytes = (size_t)receive_rows[rank] * row_bytes;
    enqueue(link, out, out_bytes, rank, in, in_bytes, rank);
    out += out_bytes;
    in += in_bytes;
  }
  NCCL(ncclGroupEnd());
}

static void all_gather(comm_link *link, const void *send, void *receive, size_t slice_bytes) {
  const nccl_link *self = (nccl_link *)link;
  NCCL(ncclAllGather(send, receive, slice_bytes, ncclUint8, self->nccl, self->stream));
}

static void release(comm_link *link) {
  const nccl_link *self = (nccl_link *)link;
  COMM_CUDA(cudaStreamSynchronize(self->stream));
  NCCL(ncclCommDestroy(self->nccl));
}

/* NCCL refuses this too, but says only "invalid usage". */
static void refuse_shared_gpus(void) {
  int gpu = 0;
  struct cudaDeviceProp properties;
  COMM_CUDA(cudaGetDevice(&gpu));
  COMM_CUDA(cudaGetDeviceProperties(&properties, gpu));
  cudaUUID_t *ids = comm_calloc((size_t)comm_size(), sizeof *ids);
  MPI_Allgather(&properties.uuid, sizeof *ids, MPI_BYTE, ids, sizeof *ids, MPI_BYTE,
                MPI_COMM_WORLD);
  for (int b = 1; b < comm_size(); b++) {
    for (int a = 0; a < b; a++) {
      if (memcmp(&ids[a], &ids[b], sizeof *ids) != 0) continue;
      comm_refuse("NCCL needs a GPU for each rank, but ranks %d and %d share one: %s", a, b,
                  "start fewer ranks, or use the mpi transport");
    }
  }
  free(ids);
}

comm_link *comm_open_nccl(void *stream) {
  refuse_shared_gpus();
  ncclUniqueId id;
  if (comm_rank() == 0) NCCL(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  nccl_link *self = comm_calloc(1, sizeof *self);
  *self = (nccl_link){{send_receive, all_to_all_rows, all_gather, release}, .stream = stream};
  NCCL(ncclCommInitRank(&self->nccl, comm_size(), id, comm_rank()));
  return &self->link;
}
