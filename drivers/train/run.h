/* A run, made ready for its next step: new, or from a checkpoint. */
#ifndef TRAIN_RUN_H
#define TRAIN_RUN_H

#include "options.h"
#include "text.h"

typedef struct {
  train_options options;
  train_text text;
  train_model *model; /* with this rank's share of the batch */
  train_progress progress;
  json_t *record;    /* for checkpoints: the settings, the ranks, and which text it is */
  char *saved_path;  /* of the text, if the checkpoint supplied it */
  train_place place; /* of the checkpoints, on rank 0 */
} train_run;

/* Whatever can be refused before the first step is refused here. */
train_run train_run_new(train_options options);
void train_run_free(train_run *run);
/* Of what all ranks must agree on. */
uint64_t train_run_hash(const train_run *run);

#endif
