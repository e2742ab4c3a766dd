/* What to run: the command line, and the settings of the checkpoint that it starts from. */
#ifndef TRAIN_OPTIONS_H
#define TRAIN_OPTIONS_H

#include "checkpoint.h"
#include "team.h"

typedef struct {
  const char *path;       /* NULL: the checkpoint's text, or the built-in one */
  const char *gpu;        /* the name of the GPU to train on; NULL: the CPU */
  const char *why_no_gpu; /* NULL if the CPU was asked for */
  train_sizes sizes;
  int64_t steps, sample_bytes;
  const char *prompt; /* NULL: the text's first byte */
  uint64_t seed;
  double learning_rate;
  bool documents;
  const char *delimiter; /* of documents; NULL: a blank line */
  train_transport transport;

  train_safetensors resumed;      /* its file is NULL for a new run */
  train_safetensors initial;      /* its file is NULL unless a new run takes its weights */
  const char *save;               /* NULL: no checkpoints */
  bool overwrite;                 /* whether `save` may hold a checkpoint already */
  int64_t save_every, stop_after; /* 0: never */
} train_options;

/* Chooses the backend and fills in its defaults. Exits after --help, and fails on a bad value. */
train_options train_parse_options(int argc, char **argv);

/* As a checkpoint's metadata holds them, under their flags' names. For json_decref. */
json_t *train_settings(const train_options *options);

#endif
