/* The job, and the choice of a link. MPI's default error handler ends the job, so no MPI call's
 * result is checked. */
#include <ctype.h>
#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "comm_link.h"

static const char *program_name;

void comm_start(const char *program) {
  program_name = program;
  int provided = 0; /* OpenMP and CUDA start threads, but only this one calls MPI */
  MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
}

void comm_finish(void) { MPI_Finalize(); }

int comm_rank(void) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

int comm_size(void) {
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return size;
}

/* One write, so that the lines of two ranks do not mix. */
__attribute__((format(printf, 2, 0))) static void print_error(const char *who, const char *format,
                                                              va_list arguments) {
  char line[1024];
  (void)vsnprintf(line, sizeof line, format, arguments);
  for (char *at = line; *at; at++) {
    if (iscntrl((unsigned char)*at)) *at = '?';
  }
  (void)fflush(stdout);
  (void)fprintf(stderr, "%s: %s%s\n", program_name, who, line);
}

void comm_abort(const char *format, ...) {
  char who[32];
  (void)snprintf(who, sizeof who, "rank %d: ", comm_rank());
  va_list arguments;
  va_start(arguments, format);
  print_error(who, format, arguments);
  va_end(arguments);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  exit(EXIT_FAILURE);
}

void comm_refuse(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  if (comm_rank() == 0) print_error("", format, arguments);
  va_end(arguments);
  comm_finish();
  exit(EXIT_FAILURE);
}

void *comm_calloc(size_t count, size_t size) {
  void *data = calloc(count ? count : 1, size);
  if (!data) comm_abort("out of memory for %zu elements of %zu bytes", count, size);
  return data;
}

#ifndef COMM_HAS_CUDA
void comm_choose_gpu(void) {}

/* The simulator's memory is the host's. */
comm_link *comm_open_staged(void *stream) {
  (void)stream;
  return comm_open_host();
}
#endif

#ifndef COMM_HAS_NCCL
comm_link *comm_open_nccl(void *stream) {
  (void)stream;
  comm_refuse("this build has no NCCL: use the mpi transport, or build for cuda with NCCL");
}
#endif

comm_link *comm_open(ig_backend backend, comm_transport transport, void *stream) {
  if (backend != IG_CPU) {
    return transport == COMM_NCCL ? comm_open_nccl(stream) : comm_open_staged(stream);
  }
  if (transport == COMM_NCCL) comm_refuse("the nccl transport needs the cuda backend");
  return comm_open_host();
}

void comm_close(comm_link *link) {
  if (link->release) link->release(link);
  free(link);
}

void comm_send_receive(comm_link *link, const void *send, size_t send_bytes, int to, void *receive,
                       size_t receive_bytes, int from) {
  link->send_receive(link, send, send_bytes, to, receive, receive_bytes, from);
}

void comm_all_to_all(comm_link *link, const void *send, void *receive, size_t slice_bytes) {
  int *ones = comm_calloc((size_t)comm_size(), sizeof *ones);
  for (int rank = 0; rank < comm_size(); rank++) ones[rank] = 1;
  link->all_to_all_rows(link, send, ones, receive, ones, slice_bytes);
  free(ones);
}

void comm_all_to_all_rows(comm_link *link, const void *send, const int *send_rows, void *receive,
                          const int *receive_rows, size_t row_bytes) {
  link->all_to_all_rows(link, send, send_rows, receive, receive_rows, row_bytes);
}

void comm_all_gather(comm_link *link, const void *send, void *receive, size_t slice_bytes) {
  link->all_gather(link, send, receive, slice_bytes);
}
