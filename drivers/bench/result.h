#ifndef BENCH_RESULT_H
#define BENCH_RESULT_H

#include "drivers/bench/timing.h"

enum { BENCH_TEXT = 320 };

/* One pass of one row. It was timed if tflops is not 0. */
typedef struct {
  double tflops;
  bench_time time;
  double error;  /* the worst that was sampled, as a share of its tolerance */
  uint64_t hash; /* of every output */
  char kernels[BENCH_TEXT];
  char failure[BENCH_TEXT]; /* empty if there was none */
  bool refused;             /* the failure is that the library would not take the call */
} bench_result;

/* Keeps the first failure. */
__attribute__((format(printf, 2, 3))) void bench_fail(bench_result *result, const char *format,
                                                      ...);

#endif
