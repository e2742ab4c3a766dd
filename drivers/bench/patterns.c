#include "drivers/bench/patterns.h"

#include <err.h>
#include <math.h>
#include <stdlib.h>

#include "support/element.h"
#include "support/memory.h"
#include "support/random.h"

/* The parts' lengths below are for so many tokens, and scale with a row's. */
enum { TOKENS = 16384 };
/* Of its own and its earlier keys, a query of the random pattern sees so many. */
enum { RANDOM_KEYS = 512 };

/* Gives the part's index. */
static int add_part(bench_parts *parts, int64_t length, int64_t value) {
  parts->offsets[parts->count + 1] = parts->offsets[parts->count] + length;
  parts->values[parts->count] = value;
  return parts->count++;
}

bench_parts bench_parts_of(const bench_row *row) {
  static const int64_t documents[] = {5000, 300, 2900, 77, 4107, 1000, 3000};
  bench_parts parts = {.is_tree = row->pattern == BENCH_PROMPT || row->pattern == BENCH_TREE};
  if (row->pattern == BENCH_DOCUMENTS || row->pattern == BENCH_PREFIX) {
    for (int i = 0; i < BENCH_COUNT(documents); i++) add_part(&parts, documents[i], 0);
  } else if (row->pattern == BENCH_PROMPT) {
    const int prompt = add_part(&parts, 4096, -1);
    for (int response = 0; response < 8; response++) add_part(&parts, 1536, prompt);
  } else if (row->pattern == BENCH_TREE) {
    const int root = add_part(&parts, 2048, -1);
    for (int i = 0; i < 4; i++) {
      const int child = add_part(&parts, 1024, root);
      for (int leaf = 0; leaf < 4; leaf++) add_part(&parts, 640, child);
    }
  }
  for (int i = 0; i < parts.count; i++) {
    parts.offsets[i + 1] = parts.offsets[i + 1] * row->seq / TOKENS;
    if (row->pattern == BENCH_PREFIX)
      parts.values[i] = (parts.offsets[i + 1] - parts.offsets[i]) / 2;
  }
  return parts;
}

static ig_tensor ranges_new(const bench_row *row) {
  const bench_parts parts = bench_parts_of(row);
  const ig_tensor offsets = ig_tensor1(parts.offsets, IG_I64, parts.count + 1);
  const ig_tensor values = ig_tensor1(parts.values, IG_I64, parts.count);
  const ig_tensor ranges =
      ig_tensor4(igh_calloc(2 * row->seq, sizeof(int32_t)), IG_I32, 1, 1, row->seq, 2);
  if ((parts.is_tree ? ig_tree_ranges : ig_prefix_lm_ranges)(&offsets, &values, &ranges) != IG_OK)
    errx(EXIT_FAILURE, "%s", ig_last_error());
  return ranges;
}

double bench_pattern_share(const bench_row *row) {
  if (!row->pattern) return 1;
  double shown = 0;
  if (row->pattern == BENCH_RANDOM) {
    for (int64_t i = 0; i < row->seq; i++) shown += fmin((double)i + 1, RANDOM_KEYS);
  } else {
    int32_t *bounds = ranges_new(row).data;
    for (int64_t j = 0; j < row->seq; j++) shown += bounds[2 * j + 1] - bounds[2 * j];
    free(bounds);
  }
  return shown / ((double)row->seq * (double)row->seq) * (row->mask == IG_MASK_CAUSAL ? 2 : 1);
}

/* Each key is taken with the chance that the places left have among the keys left. */
static void draw_row(int64_t i, uint8_t *shown) {
  igh_random random = igh_random_fork((igh_random){1}, (uint64_t)i);
  int64_t left = RANDOM_KEYS;
  for (int64_t j = 0; j <= i; j++) {
    shown[j] = igh_random_uniform(&random) * (double)(i + 1 - j) < (double)left;
    left -= shown[j];
  }
}

static ig_tensor booleans_new(const bench_row *row) {
  const int64_t seq = row->seq;
  uint8_t *shown = igh_calloc(seq * seq, 1);
  int32_t *bounds = row->pattern == BENCH_RANDOM ? NULL : ranges_new(row).data;
#pragma omp parallel for
  for (int64_t i = 0; i < seq; i++) {
    if (!bounds) draw_row(i, shown + i * seq);
    for (int64_t j = 0; bounds && j < seq; j++)
      shown[i * seq + j] = i >= bounds[2 * j] && i < bounds[2 * j + 1];
  }
  free(bounds);
  return ig_tensor4(shown, IG_U8, 1, 1, seq, seq);
}

ig_tensor bench_pattern_new(const bench_row *row) {
  if (row->spelling == BENCH_AS_RANGES) return ranges_new(row);
  ig_tensor mask = booleans_new(row);
  if (row->spelling == BENCH_AS_BOOLEANS) return mask;
  uint8_t *shown = mask.data;
  mask.dtype = (ig_dtype)row->dtype;
  mask.data = igh_calloc(row->seq * row->seq, igh_dtype_bytes(mask.dtype));
#pragma omp parallel for
  for (int64_t i = 0; i < row->seq * row->seq; i++)
    igh_store(mask.dtype, mask.data, i, shown[i] ? 0 : -INFINITY);
  free(shown);
  return mask;
}
