/* Trials with any set of attention's options. */
#ifndef TESTS_REFERENCE_OPTIONS_H
#define TESTS_REFERENCE_OPTIONS_H

#include "tests/reference/trial.h"

typedef enum {
  GROUPED = 1 << 0,
  MORE_QUERIES = 1 << 1,
  SCALE = 1 << 2,
  SOFTCAP = 1 << 3,
  CAUSAL = 1 << 4,
  WINDOW = 1 << 5, /* wins over CAUSAL */
  SINK_TOKENS = 1 << 6,
  TOP_LEFT = 1 << 7,
  STARTS = 1 << 8,
  BLOCK_MASK = 1 << 9,
  SINK = 1 << 10,
  BIAS = 1 << 11,
  BIAS_FOR_ALL_SEQUENCES = 1 << 12,
  BIAS_FOR_ALL_HEADS = 1 << 13,
  BIAS_FOR_ALL_QUERIES = 1 << 14,
  ALIBI = 1 << 15,
  PACKED = 1 << 16,
  USED_LENGTHS = 1 << 17,
  DROPOUT = 1 << 18,
  D_LSE = 1 << 19,
  LEFT_PADDING = 1 << 20,
  ALL_OPTIONS = (1 << 21) - 1
} option;

/* Two sequences of `length` rows and a few more. */
trial trial_with(unsigned options, int64_t length, int64_t dim);
unsigned random_options(igh_random *random);

#endif
