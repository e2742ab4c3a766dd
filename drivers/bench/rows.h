/* What the benchmark runs. A row is written "b=4,s=4096,h=16,d=128,mask=causal", in the built-in
 * sets and on the command line alike. */
#ifndef BENCH_ROWS_H
#define BENCH_ROWS_H

#include <stdio.h>

#include "isograd.h"

#define BENCH_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

typedef enum { BENCH_V_APART, BENCH_V_IS_K, BENCH_V_TRANSPOSED } bench_values;
typedef enum { BENCH_NORMAL, BENCH_SINK, BENCH_SHARP } bench_data;
typedef enum {
  BENCH_DOCUMENTS = 1,
  BENCH_PROMPT,
  BENCH_PREFIX,
  BENCH_TREE,
  BENCH_RANDOM
} bench_pattern;
typedef enum { BENCH_AS_RANGES, BENCH_AS_BOOLEANS, BENCH_AS_BIAS } bench_spelling;

typedef struct {
  int64_t batch, seq, heads, kv_heads, dim;
  int64_t mask;    /* an ig_mask: none or causal */
  int64_t dtype;   /* an ig_dtype */
  int64_t backend; /* an ig_backend */
  int64_t window;  /* the keys that a query sees; 0: all */
  int64_t packed;  /* `batch` sequences of mixed length, up to `seq` */
  int64_t sinks, alibi, bias;
  int64_t dim_v;    /* 0: dim */
  int64_t queries;  /* 0: seq */
  int64_t values;   /* a bench_values */
  int64_t page;     /* the rows of a page of a shuffled cache; 0: contiguous */
  int64_t chunk;    /* the first sequence's queries, packed with those of the others */
  int64_t data;     /* a bench_data */
  int64_t bhsd;     /* the layout: heads come before rows */
  int64_t block;    /* of a random mask that shows a quarter of its blocks */
  int64_t pattern;  /* a bench_pattern, or 0 */
  int64_t spelling; /* of the pattern; a bench_spelling */
  /* Sliding tiles. Each has up to three axes, which bench_axis_of unpacks. */
  int64_t canvas, tile, span;
  double softcap, dropout;
} bench_row;

/* These three end the program with a message if their text is bad. */
bench_row bench_row_parse(const char *text);
/* The row with the values that `text` gives. */
bench_row bench_row_with(bench_row row, const char *text);
/* Whether the row has every value that `text` gives. */
bool bench_row_matches(const bench_row *row, const char *text);

bool bench_rows_equal(const bench_row *a, const bench_row *b);
/* A sequence's keys, and its queries. */
int64_t bench_row_length(const bench_row *row, int64_t sequence);
int64_t bench_row_queries(const bench_row *row, int64_t sequence);
/* 0 past the last axis. */
int64_t bench_axis_of(int64_t axes, int axis);
static inline int64_t bench_row_dim_v(const bench_row *row) {
  return row->dim_v ? row->dim_v : row->dim;
}
/* Both leave blocks and a pattern aside. The bytes are those of K and V. */
double bench_row_forward_flops(const bench_row *row);
double bench_row_cache_bytes(const bench_row *row);

/* Prints the row in the form that bench_row_parse reads. */
void bench_row_print(FILE *file, const bench_row *row);
/* Prints ",key=value" for each option in use. */
void bench_row_print_options(FILE *file, const bench_row *row);

#endif
