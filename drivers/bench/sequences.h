/* The lengths of a row's sequences, and where they are stored. All of it is on the host. */
#ifndef BENCH_SEQUENCES_H
#define BENCH_SEQUENCES_H

#include "drivers/bench/rows.h"

typedef struct {
  int64_t count;
  int64_t *starts_q, *starts_k; /* [count + 1]: the sums of the lengths before each */
  int64_t *lengths_k;           /* [count] */
  int32_t *pages;               /* [count, pages_each], shuffled; NULL without pages */
  int64_t pages_each;
} bench_sequences;

bench_sequences bench_sequences_new(const bench_row *row);
void bench_sequences_free(bench_sequences *sequences);

#endif
