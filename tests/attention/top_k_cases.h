/* The cases that the tests of top-k attention share. */
#ifndef IGT_ATTENTION_TOP_K_CASES_H
#define IGT_ATTENTION_TOP_K_CASES_H

#include "tests/attention/support.h"

/* Slots pass in tiles and segments, and the backward sums the shares of a block of queries. */
enum { IGT_TILE_SLOTS = 64, IGT_SEGMENT_SLOTS = 2048, IGT_BLOCK_QUERIES = 1056 };

typedef struct {
  ig_dtype dtype;
  int64_t dim, dim_v;
} igt_head;

/* The heads that this test's suite walks: the fitted ones for sm90, and others for portable. On a
 * GPU, both suites walk them all. */
size_t igt_top_k_heads(void);
igt_head igt_top_k_head(size_t index);

/* One sequence and KV head, with key_weights and ids that repeat. With dim_v 512, V is in K and dv
 * in dk. */
igh_attention_case igt_top_k_case(igt_head head, int64_t queries, int64_t group, int64_t slots);
/* Puts V in K's memory, and dv in that of dk. */
igh_attention_case igt_with_summed_dv(igh_attention_case c);

#endif
