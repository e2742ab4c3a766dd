/* The command line's syntax: the flags, their ranges and defaults, and the help. */
#ifndef TRAIN_FLAGS_H
#define TRAIN_FLAGS_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_BATCH_TOKENS = 1 << 24 };

/* The flags that take a whole number come first. */
enum { STEPS, SEED, LAYERS, WIDTH, HEADS, CONTEXT, BATCH, SAMPLE, KV_HEADS, WINDOW };
enum { SAVE_EVERY = WINDOW + 1, STOP_AFTER, NUMBERS };
enum { BACKEND = NUMBERS, LEARNING_RATE, SINKS, DROPOUT, DOCUMENTS, DELIMITER };
enum { SAVE = DELIMITER + 1, RESUME, INIT, OVERWRITE, PROMPT, TRANSPORT, FLAGS };

typedef struct {
  const char *path;         /* NULL if there is none */
  const char *given[FLAGS]; /* each flag's text: "true" for a switch, NULL if it is absent */
} train_arguments;

/* Exits after --help, and fails on an unknown flag. */
train_arguments train_split_arguments(int argc, char **argv);
const char *train_flag_name(int flag);
/* A whole-number flag's value, or the backend's default. Fails if it is out of range. */
uint64_t train_flag_number(const train_arguments *arguments, int flag, bool on_gpu);

#endif
