/* The timing method, for any call that enqueues on the default stream. timing.py has the same. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

#include "drivers/bench/options.h"

typedef struct {
  double gpu_us, host_us; /* medians */
} bench_time;

/* False if the host could not stay ahead of the GPU, so that its delay would have been timed. */
bool bench_measure(void (*call)(const void *argument), const void *argument,
                   const bench_options *options, bench_time *time);
/* Sorts `values`. */
double bench_median(double *values, int count);

#endif
