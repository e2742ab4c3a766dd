/* The block masks of the benchmark's rows. */
#ifndef BENCH_BLOCKS_H
#define BENCH_BLOCKS_H

#include "drivers/bench/rows.h"

typedef struct {
  ig_tensor mask; /* on the host, one for all heads; the caller frees its data */
  int32_t size;
  double shown; /* the share of the scores */
} bench_blocks;

/* For a row with `block` or `canvas`. Ends the program with a message if the canvas is bad. */
bench_blocks bench_blocks_new(const bench_row *row);

#endif
