/* What the benchmark runs. A row is written "b=4,s=4096,h=16,d=128,mask=causal", in the built-in
 * sets and on the command line alike. */
#ifndef BENCH_ROWS_H
#define BENCH_ROWS_H

#include <stdio.h>

#include "isograd.h"

typedef struct {
  int64_t batch, seq, heads, kv_heads, dim;
  int64_t mask;  /* an ig_mask */
  int64_t dtype; /* an ig_dtype */
} bench_row;

typedef struct {
  const char *name;
  const char *const *rows; /* ends with NULL */
} bench_set;

/* These three end the program with a message if their text is bad. */
const bench_set *bench_set_named(const char *name);
bench_row bench_row_parse(const char *text);
/* Whether the row has every value that `text` gives. */
bool bench_row_matches(const bench_row *row, const char *text);

/* Prints every field, in the form that bench_row_parse reads. */
void bench_row_print(FILE *file, const bench_row *row);

#endif
