/* Moves bytes between the ranks of an MPI job, through MPI or NCCL. It does no arithmetic, so a
 * transport changes no bit. Any failure ends the whole job with a message. */
#ifndef PARALLEL_COMM_H
#define PARALLEL_COMM_H

#include "isograd.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The job ---- */

/* `program` begins each message. Without mpirun the job has one rank. */
void comm_start(const char *program);
void comm_finish(void);
int comm_rank(void);
int comm_size(void);

/* For a failure that this rank may be alone in meeting. */
__attribute__((noreturn, format(printf, 1, 2))) void comm_abort(const char *format, ...);
/* For one that every rank meets, such as a bad option: rank 0 prints it, and all exit with 1. */
__attribute__((noreturn, format(printf, 1, 2))) void comm_refuse(const char *format, ...);

/* Zeroed host memory for free(); never NULL. */
void *comm_calloc(size_t count, size_t size);

/* Deals a machine's GPUs to its ranks in turn, and makes this rank's the current one. Every rank
 * calls it, before it uses CUDA. Where there is no GPU it does nothing. */
void comm_choose_gpu(void);

/* ---- Links. Every rank makes the same calls, in the same order. ---- */

typedef enum {
  COMM_MPI, /* stages a GPU's memory through the host, so ranks may share a GPU */
  COMM_NCCL /* needs a GPU for each rank */
} comm_transport;

typedef struct comm_link comm_link;

/* A link between buffers in the memory of `backend`. On a GPU its transfers are ordered with the
 * work on `stream`, a cudaStream_t, and may still be running when a call returns. */
comm_link *comm_open(ig_backend backend, comm_transport transport, void *stream);
void comm_close(comm_link *link);

/* In these calls `send` and `receive` do not overlap, and any size may be 0. */

void comm_send_receive(comm_link *link, const void *send, size_t send_bytes, int to, void *receive,
                       size_t receive_bytes, int from);
/* Slice r of `send` goes to rank r, and slice r of `receive` comes from it. */
void comm_all_to_all(comm_link *link, const void *send, void *receive, size_t slice_bytes);
/* The same, where slice r has send_rows[r] or receive_rows[r] rows, under 2^31 in all. */
void comm_all_to_all_rows(comm_link *link, const void *send, const int *send_rows, void *receive,
                          const int *receive_rows, size_t row_bytes);
/* `send` is one slice, and slice r of `receive` comes from rank r. */
void comm_all_gather(comm_link *link, const void *send, void *receive, size_t slice_bytes);

#ifdef __cplusplus
}
#endif
#endif
