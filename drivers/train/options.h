/* The command line. */
#ifndef TRAIN_OPTIONS_H
#define TRAIN_OPTIONS_H

#include "model.h"

typedef struct {
  const char *path;       /* NULL: the built-in text */
  const char *gpu;        /* the name of the GPU to train on; NULL: the CPU */
  const char *why_no_gpu; /* NULL if the CPU was asked for */
  train_sizes sizes;
  int64_t steps, sample_bytes;
  uint64_t seed;
  double learning_rate;
  bool documents;
  const char *delimiter; /* of documents; NULL: a blank line */
} train_options;

/* Chooses the backend and fills in its defaults. Exits after --help, and fails on a bad value. */
train_options train_parse_options(int argc, char **argv);

#endif
