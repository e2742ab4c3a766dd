/* Arguments that have passed their checks: full-size copies of the caller's structs, and what
 * follows from them. An axis that a tensor broadcasts, or whose extent is 1, has stride 0. */
#ifndef IG_CORE_BASE_PROBLEM_H
#define IG_CORE_BASE_PROBLEM_H

#include "isograd.h"

enum {
  IG_MAX_DIM = 576,
  IG_MAX_DIM_V = 512,
  IG_MAX_SEQLEN = 1 << 24,
  IG_MAX_SLOTS = 1 << 20,
  IG_MAX_PACKED_ROWS = INT32_MAX - 255
};

/* From this size on, an LSE in f32 is too coarse for a row's weights to sum to 1. */
#define IG_LARGE_LSE 1024.0F
/* Beside its own rounding, two kernels' LSEs of the same keys differ by less than this. */
#define IG_LSE_SLACK 0x1p-11F
/* Those of two backends, whose logits differ, stay within this share of their size. */
#define IG_LOGIT_SLACK 0x1p-18F
/* Keys whose LSE lies this far below their row's have too little weight to show in f32. */
#define IG_NEGLIGIBLE_LSE 20.0F

/* Axes of q, k, v, o and their gradients. */
enum { IG_AXIS_BATCH, IG_AXIS_ROW, IG_AXIS_HEAD, IG_AXIS_DIM };

typedef struct {
  ig_attention args;
  ig_attention_grads grads; /* all zero outside the backward */
  bool packed;              /* the queries, and unless they are paged the keys too */
  bool paged;
  bool sums_dv; /* dv is the first columns of dk, which gets the sum of both */
  int64_t sequences;
  int64_t heads_q, heads_k;
  int64_t dim, dim_v;
  int64_t max_q, max_k; /* no sequence is longer */
  double scale;         /* never 0 */
} ig_attention_problem;

static inline bool ig_has_key_ids(const ig_attention_problem *problem) {
  return problem->args.key_ids.ndim != 0;
}

typedef struct {
  ig_rows args;
  int64_t table_rows, count, width;
  int64_t bags; /* rows of `values`; without offsets, each entry is a bag */
} ig_rows_problem;

static inline bool ig_has_bags(const ig_rows_problem *problem) {
  return problem->args.offsets.ndim != 0;
}

/* Ids expanded along the width with stride 0 count as one for each row. */
static inline bool ig_has_id_per_element(const ig_rows_problem *problem) {
  return problem->args.ids.ndim == 2 && problem->args.ids.strides[1] != 0;
}

typedef struct {
  ig_merge args;
  int64_t rows; /* batch times queries times heads */
  uint32_t *faults;
} ig_merge_problem;

#endif
