/* Whether strided tensors share memory. The search is exact, and gives up after a set effort. */
#ifndef IG_CORE_API_OVERLAP_H
#define IG_CORE_API_OVERLAP_H

#include "isograd.h"

#define IG_MAX_SPAN (UINT64_C(1) << 62U)

/* The bytes from `first` to `last`, both included, that a non-empty tensor lies within. They are
 * at most IG_MAX_SPAN bytes, and an axis of extent 1 has stride 0. */
typedef struct {
  const ig_tensor *tensor;
  uint64_t first, last;
} ig_span;

typedef enum { IG_DISJOINT, IG_OVERLAPPING, IG_OVERLAP_UNDECIDED } ig_overlap;

/* Each search takes its steps out of `*steps`, and is undecided once they run out. */
ig_overlap ig_overlap_within(const ig_tensor *tensor, int64_t *steps);
ig_overlap ig_overlap_between(const ig_span *one, const ig_span *other, int64_t *steps);

static inline uint64_t ig_magnitude(int64_t value) {
  return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

#endif
