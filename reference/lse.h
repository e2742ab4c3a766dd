/* An LSE in two parts, so that the logarithm of a sum survives beside a logit of any size. */
#ifndef IG_REFERENCE_LSE_H
#define IG_REFERENCE_LSE_H

#include <math.h>

#include "core/base/problem.h"
#include "reference/elements.h"

/* The LSE is high + low. With no key, high is -inf. */
typedef struct {
  double high, low;
} ig_ref_lse;

static inline double ig_ref_lse_less(ig_ref_lse a, ig_ref_lse b) {
  return (a.high - b.high) + (a.low - b.low);
}

/* exp(logit - LSE) */
static inline double ig_ref_weight(double logit, ig_ref_lse lse) {
  return exp((logit - lse.high) - lse.low);
}

/* The LSE of the keys of both. */
static inline ig_ref_lse ig_ref_lse_join(ig_ref_lse a, ig_ref_lse b) {
  if (a.high == -INFINITY) return b;
  if (b.high == -INFINITY) return a;
  const double lead = ig_ref_lse_less(a, b);
  const ig_ref_lse top = lead > 0 || (lead == 0 && a.high > b.high) ? a : b;
  return (ig_ref_lse){top.high, top.low + log1p(exp(-fabs(lead)))};
}

static inline ig_ref_lse ig_ref_lse_load(const ig_tensor *high, const ig_tensor *low,
                                         ig_ref_index at) {
  const double rounded = ig_ref_get(high, at, 0);
  return (ig_ref_lse){rounded, rounded == -INFINITY ? 0 : ig_ref_get(low, at, 0)};
}

static inline void ig_ref_lse_store(const ig_tensor *high, const ig_tensor *low, ig_ref_index at,
                                    ig_ref_lse lse) {
  const double sum = lse.high + lse.low;
  ig_ref_store(high, at, 1, &sum);
  const double stored = ig_ref_get(high, at, sum);
  const double lost = isinf(stored) ? 0 : (lse.high - stored) + lse.low;
  ig_ref_store(low, at, 1, &lost);
}

/* The last place of a stored LSE, relative to that of f32. */
static inline double ig_ref_coarseness(ig_dtype stored) { return stored == IG_F64 ? 0x1p-29 : 1; }

/* Whether a stored LSE is no more than rounding makes of the LSE of some of its keys. */
static inline bool ig_ref_lse_explains(ig_dtype stored, ig_ref_lse lse, ig_ref_lse part) {
  const double slack = fabs(lse.high) * 0x1p-24 + IG_LSE_SLACK;
  return ig_ref_lse_less(lse, part) <= slack * ig_ref_coarseness(stored);
}

/* Whether some keys of a row, with an LSE of `part`, have a weight that the row's stored LSE is too
 * coarse to give them. */
static inline bool ig_ref_lse_blurs(ig_dtype stored, double lse, double part) {
  const double size = fabs(lse) * ig_ref_coarseness(stored);
  return size >= IG_LARGE_LSE && lse - part < IG_NEGLIGIBLE_LSE + size * IG_LOGIT_SLACK;
}

#endif
