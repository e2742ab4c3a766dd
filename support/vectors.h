/* For the loops in which the harness spends its time. */
#ifndef IGH_VECTORS_H
#define IGH_VECTORS_H

#include <stdint.h>

/* Builds a function twice, and picks one when the program loads. That is before a sanitizer has
 * started, so the builds that may have one do without. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) && \
    !defined(__SANITIZE_THREAD__)
#define IGH_WIDEST_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define IGH_WIDEST_VECTORS
#endif

/* Four doubles at any address of a double. Sums that are kept in these stay in registers, where GCC
 * would keep those of an `omp simd` reduction in memory. */
typedef double igh_four __attribute__((vector_size(32), aligned(8), may_alias));
typedef int64_t igh_four_bits __attribute__((vector_size(32)));
#define IGH_FOUR_AT(pointer) (*(igh_four *)(pointer))
#define IGH_FOUR_SIZES(four) ((igh_four)((igh_four_bits)(four)&INT64_MAX))
#define IGH_FOUR_SUM(four) (((four)[0] + (four)[2]) + ((four)[1] + (four)[3]))

/* fmax and fmin, which on x86-64 are calls. */
static inline double igh_max(double a, double b) { return a > b || __builtin_isnan(b) ? a : b; }
static inline double igh_min(double a, double b) { return a < b || __builtin_isnan(b) ? a : b; }

#endif
