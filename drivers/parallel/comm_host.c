/* MPI between buffers in host memory. */
#include <mpi.h>
#include <stdlib.h>

#include "comm_link.h"

/* MPI counts in int, so a run of bytes becomes one element of a type of its own. */
static MPI_Datatype run_of(size_t bytes) {
  enum { BLOCK_BYTES = 1 << 20 };
  MPI_Datatype block = MPI_DATATYPE_NULL;
  MPI_Type_contiguous(BLOCK_BYTES, MPI_BYTE, &block);
  const int counts[] = {(int)(bytes / BLOCK_BYTES), (int)(bytes % BLOCK_BYTES)};
  const MPI_Aint offsets[] = {0, (MPI_Aint)(bytes - bytes % BLOCK_BYTES)};
  const MPI_Datatype parts[] = {block, MPI_BYTE};
  MPI_Datatype run = MPI_DATATYPE_NULL;
  MPI_Type_create_struct(2, counts, offsets, parts, &run);
  MPI_Type_commit(&run);
  MPI_Type_free(&block);
  return run;
}

static void send_receive(comm_link *link, const void *send, size_t send_bytes, int to,
                         void *receive, size_t receive_bytes, int from) {
  (void)link;
  MPI_Datatype sent = run_of(send_bytes);
  MPI_Datatype received = run_of(receive_bytes);
  MPI_Sendrecv(send, send_bytes > 0, sent, to, 0, receive, receive_bytes > 0, received, from, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Type_free(&sent);
  MPI_Type_free(&received);
}

static int *starts_of(const int *rows) {
  int *starts = comm_calloc((size_t)comm_size(), sizeof *starts);
  for (int rank = 1; rank < comm_size(); rank++) starts[rank] = starts[rank - 1] + rows[rank - 1];
  return starts;
}

static void all_to_all_rows(comm_link *link, const void *send, const int *send_rows, void *receive,
                            const int *receive_rows, size_t row_bytes) {
  (void)link;
  if (row_bytes == 0) return;
  MPI_Datatype row = run_of(row_bytes);
  int *send_starts = starts_of(send_rows);
  int *receive_starts = starts_of(receive_rows);
  MPI_Alltoallv(send, send_rows, send_starts, row, receive, receive_rows, receive_starts, row,
                MPI_COMM_WORLD);
  free(send_starts);
  free(receive_starts);
  MPI_Type_free(&row);
}

static void all_gather(comm_link *link, const void *send, void *receive, size_t slice_bytes) {
  (void)link;
  if (slice_bytes == 0) return;
  MPI_Datatype slice = run_of(slice_bytes);
  MPI_Allgather(send, 1, slice, receive, 1, slice, MPI_COMM_WORLD);
  MPI_Type_free(&slice);
}

comm_link *comm_open_host(void) {
  comm_link *link = comm_calloc(1, sizeof *link);
  *link = (comm_link){send_receive, all_to_all_rows, all_gather};
  return link;
}
