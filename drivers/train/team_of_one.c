#include <string.h>

#include "message.h"
#include "team.h"

void train_team_join(void) {}

void train_team_connect(const train_model *model, train_transport transport) {
  (void)model;
  if (transport) train_fail("--transport is for isograd-train-mpi, under mpirun");
}

void train_team_leave(void) {}

int train_rank(void) { return 0; }

int train_ranks(void) { return 1; }

void train_team_gather(const void *mine, void *all, size_t bytes) { memcpy(all, mine, bytes); }

void train_team_sum_gradients(train_model *model) { (void)model; }

void train_team_refuse(const char *line) { train_fail("%s", line); }
