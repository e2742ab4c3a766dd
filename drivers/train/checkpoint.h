/* A run's state in a file. docs/trainer.md defines the format; every later release must open
 * what this one writes. */
#ifndef TRAIN_CHECKPOINT_H
#define TRAIN_CHECKPOINT_H

#include "model.h"
#include "safetensors.h"

/* Batches, dropout and the rate follow from the step, so there is no generator to save. */
typedef struct {
  int64_t step;       /* the last one done */
  int64_t loss_steps; /* the steps so far of the progress line that `step` belongs to */
  double loss_sum;    /* over their tokens */
} train_progress;

/* Claims `path` for this run's checkpoints, until train_place_release. Fails unless one can be
 * written there, and would replace no other kind of file. Without `overwrite`, the only checkpoint
 * that it may replace is the open file `resumed`, which may be NULL. */
void train_checkpoint_claim(train_place *place, const char *path, bool overwrite, FILE *resumed);
/* `run` is the rest of the metadata: the settings, and which text it is. The model is in f32. */
void train_checkpoint_save(train_place *place, json_t *run, const train_model *model,
                           train_progress progress);

/* Fails unless the file is a checkpoint of a known version, of its full length and with intact
 * metadata. For train_safetensors_close. */
train_safetensors train_checkpoint_open(const char *path);
/* Fills a model of the checkpoint's sizes. Fails unless every tensor is intact. */
train_progress train_checkpoint_load(const train_safetensors *checkpoint, train_model *model);
/* The same, but the model's optimiser stays as it is. */
void train_checkpoint_load_weights(const train_safetensors *checkpoint, train_model *model);

#endif
