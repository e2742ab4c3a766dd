/* The masks of the rows with a `pattern`, made on the host. */
#ifndef BENCH_PATTERNS_H
#define BENCH_PATTERNS_H

#include "drivers/bench/rows.h"

enum { BENCH_MOST_PARTS = 21 };

/* What ig_tree_ranges takes, or else ig_prefix_lm_ranges. A random pattern has no parts. */
typedef struct {
  bool is_tree;
  int count;
  int64_t offsets[BENCH_MOST_PARTS + 1], values[BENCH_MOST_PARTS];
} bench_parts;

bench_parts bench_parts_of(const bench_row *row);
/* The share of bench_row_forward_flops that the pattern leaves; 1 without one. */
double bench_pattern_share(const bench_row *row);
/* The row's key_ranges, block_mask or bias, one for all heads. The caller frees its data. */
ig_tensor bench_pattern_new(const bench_row *row);

#endif
