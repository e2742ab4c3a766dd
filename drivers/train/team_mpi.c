/* Data-parallel ranks. The transport only moves bytes: the order of a library's own reduction
 * follows its version, its settings and the network. */
#include <stdlib.h>

#include "drivers/parallel/comm.h"
#include "message.h"
#include "team.h"

static int rank, ranks;
static comm_link *host, *device;
static const train_ops *ops;
static void *slices; /* f32 [ranks, slice]: this rank's slice of every rank's gradients */

int train_rank(void) { return rank; }

int train_ranks(void) { return ranks; }

void train_team_gather(const void *mine, void *all, size_t bytes) {
  comm_all_gather(host, mine, all, bytes);
}

static void abort_job(const char *line) { comm_abort("%s", line); }

/* Every rank comes here, with its failure or NULL. If any has one, the lowest such rank prints it
 * and all exit, so that a bad flag gets one line and not one for each rank. */
static void compare_failures(const char *line) {
  train_handle_failures(abort_job);
  const bool failed = line != NULL;
  bool *all = train_calloc((size_t)ranks, sizeof *all);
  train_team_gather(&failed, all, sizeof failed);
  int first = 0;
  while (first < ranks && !all[first]) first++;
  free(all);
  if (first == ranks) return;
  if (rank == first && rank > 0) abort_job(line);
  if (rank == first) train_print_error(line);
  comm_finish();
  exit(EXIT_FAILURE);
}

void train_team_refuse(const char *line) {
  compare_failures(line);
  abort();
}

void train_team_join(void) {
  comm_start("isograd-train");
  comm_choose_gpu();
  rank = comm_rank();
  ranks = comm_size();
  host = comm_open(IG_CPU, COMM_MPI, NULL);
  train_handle_failures(compare_failures);
  if (rank > 0 && !freopen("/dev/null", "w", stdout)) train_fail("cannot open /dev/null");
}

void train_team_connect(const train_model *model, train_transport transport) {
  ops = model->ops;
  slices = ops->alloc((size_t)(ranks * train_gradient_slice(model)) * sizeof(float));
  if (!slices) train_fail("a second copy of the gradients does not fit in memory; lower --batch");
  compare_failures(NULL);
  device = comm_open(ops->backend, transport == TRAIN_NCCL ? COMM_NCCL : COMM_MPI, NULL);
}

void train_team_sum_gradients(train_model *model) {
  const int64_t count = train_gradient_slice(model);
  const size_t bytes = (size_t)count * sizeof(float);
  comm_all_to_all(device, model->gradients, slices, bytes);
  for (int from = 1; from < ranks; from++) {
    ops->add(slices, train_element(slices, IG_F32, from * count), count);
  }
  comm_all_gather(device, slices, model->gradients, bytes);
}

void train_team_leave(void) {
  if (device) comm_close(device);
  if (slices) ops->free(slices);
  comm_close(host);
  comm_finish();
  train_handle_failures(train_print_error);
}
