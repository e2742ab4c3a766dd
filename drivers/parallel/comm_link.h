/* What each kind of link provides. */
#ifndef PARALLEL_COMM_LINK_H
#define PARALLEL_COMM_LINK_H

#include "comm.h"

/* A kind of link that has state makes this the first member of its own struct. */
struct comm_link {
  void (*send_receive)(comm_link *link, const void *send, size_t send_bytes, int to, void *receive,
                       size_t receive_bytes, int from);
  void (*all_to_all_rows)(comm_link *link, const void *send, const int *send_rows, void *receive,
                          const int *receive_rows, size_t row_bytes);
  void (*all_gather)(comm_link *link, const void *send, void *receive, size_t slice_bytes);
  void (*release)(comm_link *link); /* of its state; may be NULL */
};

comm_link *comm_open_host(void);
comm_link *comm_open_staged(void *stream);
comm_link *comm_open_nccl(void *stream);

#endif
