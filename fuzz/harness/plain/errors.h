/* How far a fused kernel's rounding can move one sum, score or weight. */
#ifndef IGH_PLAIN_ERRORS_H
#define IGH_PLAIN_ERRORS_H

#include <float.h>
#include <math.h>

#include "fuzz/harness/attention_rms.h"
#include "fuzz/harness/plain/model.h"
#include "support/element.h"

/* A few f32 operations, an approximate exp2 or log2 among them. */
static const double F32_STEPS = 4 * FLT_EPSILON;
/* How far a lazy running maximum may lag behind the true one. */
static const double MAXIMUM_LAG = 8;

/* Of an f32 sum, relative to its absolute terms. Like terms round alike and tensor cores truncate,
 * so the errors can all lie on one side. */
static inline double sum_error(int64_t terms) {
  return F32_STEPS + (double)terms * (FLT_EPSILON / 2);
}

/* The same for the RMS bound, and absolute. Terms that cancel are unlike, and round independently.
 */
static inline double likely_dot_error(int64_t count, igh_dot dot) {
  double independent = (F32_STEPS + sqrt((double)count) * (FLT_EPSILON / 2)) * dot.terms;
  double alike = (double)count * (FLT_EPSILON / 2) * fabs(dot.value);
  return igh_min(independent + alike, sum_error(count) * dot.terms);
}

static inline double tanh_error(const model *m, igh_score score) {
  double softcap = fabs(m->exact->run->attention.softcap);
  return softcap > 0 ? F32_STEPS + sum_error(m->exact->dim) * score.terms / softcap : 0;
}

/* A cap far above a score must keep that score's relative accuracy. */
static inline double score_error(const model *m, igh_score score) {
  double softcap = igh_min(fabs(m->exact->run->attention.softcap), 8 * score.terms);
  return sum_error(m->exact->dim) * score.terms +
         F32_STEPS * (fabs(score.value) + score.added + softcap);
}

/* exp(logit - lse), for a logit that is off by up to `error`. */
static inline estimate weight(double logit, double error, row_lse lse) {
  /* So large a bound says nothing, and stays finite in any sum. */
  const double no_bound = 100;
  double log = (logit - lse.high) - lse.low;
  double value = exp(log);
  error += lse.is_large ? lse.rise : F32_STEPS * (1 + fabs(lse.high));
  double most =
      error < 0x1p-10 ? value * (1 + error + error * error) : exp(igh_min(log + error, no_bound));
  if (!lse.is_large) return (estimate){value, most - value + FLT_MIN};
  double steps = F32_STEPS * (MAXIMUM_LAG + fabs(lse.low) + igh_min(-log, no_bound));
  return (estimate){value, igh_min(most - value, lse.movable) + value * steps + FLT_MIN};
}

/* The error of a score's weight `p` for the RMS bound, which is silent if f32 cannot hold the
 * score.
 */
static inline double likely_weight_error(const model *m, igh_score score, row_lse lse, estimate p) {
  double most = score_error(m, score) + F32_STEPS * (1 + fabs(lse.high));
  if (most >= 1) return p.error > FLT_MIN ? INFINITY : p.error;
  if (lse.is_large) return p.error;
  bool is_capped = m->exact->run->attention.softcap != 0;
  igh_dot dot = {is_capped ? score.terms : fabs(score.value) + score.added, score.terms};
  double spared = sum_error(m->exact->dim) * dot.terms - likely_dot_error(m->exact->dim, dot);
  return p.error * (1 - spared / most);
}

/* A rounding never loses more than the value itself. */
static inline igh_factor once_rounded(igh_factor factor, double relative, double underflow) {
  double most = fabs(factor.value) + factor.error;
  factor.error += most * relative + igh_min(most, underflow);
  return factor;
}

static inline igh_factor times(igh_factor factor, double scale) {
  return (igh_factor){factor.value * scale, factor.error * fabs(scale),
                      factor.common * fabs(scale)};
}

static inline estimate in_sum(estimate term, int64_t terms) {
  return (estimate){term.value, term.error + (fabs(term.value) + term.error) * sum_error(terms)};
}

/* Adds to an f32 sum that several rows share. The order of these f64 sums moves a bound by far less
 * than it allows. */
static inline void add_shared(const model *m, igh_operand output, int64_t index, estimate term,
                              double rms_error, int64_t terms) {
#pragma omp atomic
  m->plain->values[output][index] += term.value;
#pragma omp atomic
  m->plain->floors[output][index] += in_sum(term, terms).error;
#pragma omp atomic
  m->plain->rms_floors[output][index] +=
      rms_error + (fabs(term.value) + rms_error) * IGH_STEADY_SUM_ERROR;
}

/* P keep / (1 - dropout) as a factor of a sum, which adds a relative error of its own. */
static inline estimate rounded_weight(const model *m, estimate p, double kept, double relative) {
  double error = p.error + (p.value + p.error) * (m->rounding + relative) + m->underflow;
  return (estimate){igh_round(m->dtype, p.value * kept), error * kept};
}

#endif
