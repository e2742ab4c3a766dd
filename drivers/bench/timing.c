#include "drivers/bench/timing.h"

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "drivers/bench/device.h"

enum { FLUSH_BYTES = 256 << 20, WARM_UPS = 2, LEAST_LEAD = 16, MOST_LEAD = 256 };
enum { HOST_QUEUE_US = 20000 };

static void flush_l2(void) {
  static bench_buffer buffer;
  BENCH_REQUIRE(cudaMemsetAsync(bench_reserve(&buffer, FLUSH_BYTES), 0, FLUSH_BYTES, NULL));
}

static double now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static int ascending(const void *left, const void *right) {
  double a = *(const double *)left;
  double b = *(const double *)right;
  return (a > b) - (a < b);
}

double bench_median(double *values, int count) {
  qsort(values, (size_t)count, sizeof *values, ascending);
  return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* `lead` extra flushes keep the GPU busy while the host enqueues. A call counts only if it was
 * enqueued whole before the GPU reached its start. */
static bool burst(void (*call)(const void *), const void *argument, int repeats, int lead,
                  bench_time *time) {
  cudaEvent_t starts[BENCH_MAX_REPEATS];
  cudaEvent_t ends[BENCH_MAX_REPEATS];
  double gpu_us[BENCH_MAX_REPEATS];
  for (int i = 0; i < repeats; i++) {
    BENCH_REQUIRE(cudaEventCreate(&starts[i]));
    BENCH_REQUIRE(cudaEventCreate(&ends[i]));
  }
  for (int i = 0; i < lead; i++) flush_l2();
  for (int i = 0; i < WARM_UPS; i++) call(argument);
  bool ahead = true;
  for (int i = 0; i < repeats; i++) {
    flush_l2();
    BENCH_REQUIRE(cudaEventRecord(starts[i], NULL));
    call(argument);
    BENCH_REQUIRE(cudaEventRecord(ends[i], NULL));
    if (cudaEventQuery(starts[i]) != cudaErrorNotReady) ahead = false;
  }
  bench_require(cudaDeviceSynchronize(), "a timed call");
  (void)cudaGetLastError(); /* forget the queries' cudaErrorNotReady */
  for (int i = 0; i < repeats; i++) {
    float ms = 0;
    BENCH_REQUIRE(cudaEventElapsedTime(&ms, starts[i], ends[i]));
    gpu_us[i] = ms * 1e3;
    BENCH_REQUIRE(cudaEventDestroy(starts[i]));
    BENCH_REQUIRE(cudaEventDestroy(ends[i]));
  }
  time->gpu_us = bench_median(gpu_us, repeats);
  return ahead;
}

/* Calls in a row, as a training loop makes them, until the GPU has HOST_QUEUE_US of work. */
static double host_time(void (*call)(const void *), const void *argument, double gpu_us) {
  double host_us[BENCH_MAX_REPEATS];
  int count = 0;
  do {
    double before = now_us();
    call(argument);
    host_us[count++] = now_us() - before;
  } while (count < BENCH_MAX_REPEATS && (count < 3 || count * gpu_us < HOST_QUEUE_US));
  bench_require(cudaDeviceSynchronize(), "a timed call");
  return bench_median(host_us, count);
}

bool bench_measure(void (*call)(const void *argument), const void *argument,
                   const bench_options *options, bench_time *time) {
  for (int lead = LEAST_LEAD; lead <= MOST_LEAD; lead *= 4) {
    usleep((useconds_t)options->rest_ms * 1000);
    if (!burst(call, argument, options->repeats, lead, time)) continue;
    time->host_us = host_time(call, argument, time->gpu_us);
    return true;
  }
  return false;
}
