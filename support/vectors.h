/* For the loops in which the harness spends its time. */
#ifndef IGH_VECTORS_H
#define IGH_VECTORS_H

/* Builds a function twice, and picks one when the program loads. That is before a sanitizer has
 * started, so the builds that may have one do without. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) && \
    !defined(__SANITIZE_THREAD__)
#define IGH_WIDEST_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define IGH_WIDEST_VECTORS
#endif

/* fmax and fmin, which on x86-64 are calls. */
static inline double igh_max(double a, double b) { return a > b || __builtin_isnan(b) ? a : b; }
static inline double igh_min(double a, double b) { return a < b || __builtin_isnan(b) ? a : b; }

#endif
