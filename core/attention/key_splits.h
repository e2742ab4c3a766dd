/* How the host describes a forward's segments of keys, and which of them get items of their own.
 * See docs/internals/kernels.md. */
#ifndef IG_CORE_ATTENTION_KEY_SPLITS_H
#define IG_CORE_ATTENTION_KEY_SPLITS_H

#include <stdalign.h>
#include <stdint.h>

enum { IG_SEGMENT_BITS = 11 }; /* a segment has 2,048 keys */

/* What a segment gives a row beside its accumulator of O. */
typedef struct {
  alignas(16) float shift;
  float sum, max_logit;
} ig_segment_sums;

typedef struct {
  int32_t sequence, row;
} ig_split_row;

/* A part holds what one segment gives one query, for each head. A query's parts are neighbours. */
typedef struct {
  int32_t segment_bits;
  int32_t most;         /* segments that a sequence's queries may see; 1: no sequence is split */
  int32_t most_queries; /* nor is one with more queries */
  int32_t most_parts;
  int32_t width; /* floats in a row of `values` */
  float *values;
  ig_segment_sums *sums;
  /* NULL, and each sequence has room for the most parts. Otherwise the kernel that checks the
   * lengths shares out the parts while they last, and lists the queries that got some. */
  int32_t *first_parts; /* negative for a sequence that is not split */
  ig_split_row *rows;
  uint32_t *row_count;
} ig_key_splits;

#endif
