/* Arithmetic and conventions of the whole reference. Threads split outputs, never a sum. */
#ifndef IG_REFERENCE_COMMON_H
#define IG_REFERENCE_COMMON_H

#include "core/base/report.h"

static inline int64_t ig_ref_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ig_ref_max(int64_t a, int64_t b) { return a > b ? a : b; }

/* Whether a job of about this many multiplications pays for waking other threads. */
static inline bool ig_ref_worth_threads(double work) { return work >= 0x1p18; }

static inline void ig_ref_announce(void) { ig_note_kernels("reference f64"); }

static inline void ig_ref_fault(const ig_context *context, uint32_t fault) {
  if (context->faults != NULL) __atomic_fetch_or(context->faults, fault, __ATOMIC_RELAXED);
}

/* Eight partial sums give the same bits with vector registers of any width, or none. */
static inline double ig_ref_dot(const double *a, const double *b, int64_t count) {
  enum { LANES = 8 };
  double lane[LANES] = {0};
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    for (int l = 0; l < LANES; l++) lane[l] += a[i + l] * b[i + l];
  }
  double sum =
      ((lane[0] + lane[4]) + (lane[2] + lane[6])) + ((lane[1] + lane[5]) + (lane[3] + lane[7]));
  for (; i < count; i++) sum += a[i] * b[i];
  return sum;
}

/* sum += factor * term */
static inline void ig_ref_add_scaled(double *restrict sum, double factor,
                                     const double *restrict term, int64_t count) {
  for (int64_t i = 0; i < count; i++) sum[i] += factor * term[i];
}

static inline void ig_ref_scale(double *values, double factor, int64_t count) {
  for (int64_t i = 0; i < count; i++) values[i] *= factor;
}

static inline void ig_ref_clear(double *values, int64_t count) {
  for (int64_t i = 0; i < count; i++) values[i] = 0;
}

#endif
