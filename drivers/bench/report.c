#include "drivers/bench/report.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>

#include "drivers/bench/device.h"
#include "drivers/bench/sets.h"
#include "support/element.h"

void bench_fail(bench_result *result, const char *format, ...) {
  if (*result->failure) return;
  va_list values;
  va_start(values, format);
  (void)vsnprintf(result->failure, sizeof result->failure, format, values);
  va_end(values);
}

void bench_report_start(const bench_options *options) {
  struct cudaDeviceProp device;
  BENCH_REQUIRE(cudaGetDeviceProperties(&device, 0));
  Dl_info library = {.dli_fname = "?"};
  dladdr((void *)ig_version, &library);
  printf("%s, %s, median of %d\n", device.name, library.dli_fname, options->repeats);
  if (options->terse) return;
  printf("\n%4s %6s %7s %4s %-6s %-5s", "B", "S", "H/Hkv", "D", "mask", "dtype");
  for (int pass = 0; pass < BENCH_PASSES; pass++)
    if (options->timed[pass])
      printf(" | %8s TFLOP/s %8s %7s", bench_pass_names[pass], "GPU us", "host us");
  printf(" | kernels\n");
}

static void print_table_row(const bench_options *options, const bench_row *row,
                            const bench_result results[BENCH_PASSES]) {
  printf("%4" PRId64 " %6" PRId64 " %4" PRId64 "/%-2" PRId64 " %4" PRId64 " %-6s %-5s", row->batch,
         row->seq, row->heads, row->kv_heads, row->dim, row->mask ? "causal" : "none",
         igh_dtype_name((ig_dtype)row->dtype));
  const char *kernels = "";
  for (int pass = 0; pass < BENCH_PASSES; pass++) {
    const bench_result *result = &results[pass];
    if (!options->timed[pass]) continue;
    if (*result->kernels) kernels = result->kernels;
    if (*result->failure) {
      printf(" | %16s %8s %7s", result->refused ? "refused" : "FAILED", "-", "-");
    } else {
      printf(" | %16.1f %8.1f %7.1f", result->tflops, result->time.gpu_us, result->time.host_us);
    }
  }
  if (row->queries && results[BENCH_FORWARD].tflops > 0) {
    printf(" | forward %.0f GB/s",
           bench_row_cache_bytes(row) / results[BENCH_FORWARD].time.gpu_us * 1e-3);
  }
  printf(" | %s", kernels);
  bench_row_print_options(stdout, row);
  putchar('\n');
}

void bench_report_row(const bench_options *options, int row,
                      const bench_result results[BENCH_PASSES]) {
  if (!options->terse) print_table_row(options, &options->rows[row], results);
  (void)fflush(stdout);
  for (int pass = 0; pass < BENCH_PASSES; pass++) {
    if (!*results[pass].failure) continue;
    bench_row_print(stderr, &options->rows[row]);
    (void)fprintf(stderr, " %s: %s\n", bench_pass_names[pass], results[pass].failure);
  }
}

static void print_summary(const bench_options *options, bench_result (*results)[BENCH_PASSES],
                          int pass) {
  double host_us[BENCH_MAX_ROWS];
  double log_sum = 0;
  double error = 0;
  uint64_t hash = 0;
  int timed = 0;
  printf("%-8s", bench_pass_names[pass]);
  for (int row = 0; row < options->row_count; row++) {
    const bench_result *result = &results[row][pass];
    if (*result->failure) {
      if (options->terse) printf(" ---");
      continue;
    }
    if (options->terse) printf(" %3.0f", result->tflops);
    log_sum += log(result->tflops);
    host_us[timed++] = result->time.host_us;
    error = fmax(error, result->error);
    hash = hash * 31 + result->hash;
  }
  if (timed)
    printf(" | geomean %.1f TFLOP/s | host %.1f us", exp(log_sum / timed),
           bench_median(host_us, timed));
  if (timed < options->row_count) {
    printf(" | %d of %d rows FAILED or were refused\n", options->row_count - timed,
           options->row_count);
  } else if (options->check) {
    printf(" | error %.2f | bits %016" PRIx64 "\n", error, hash);
  } else {
    printf(" | NOT CHECKED\n");
  }
}

/* The row's speed over its base's, or NaN if either has none. */
static double speed_ratio(const bench_trial *trial, const bench_result *own,
                          const bench_result *base) {
  if (*own->failure || *base->failure) return NAN;
  return trial->target->by_time ? base->time.gpu_us / own->time.gpu_us : own->tflops / base->tflops;
}

static void print_trial(const bench_options *options, bench_result (*results)[BENCH_PASSES],
                        const bench_trial *trial) {
  printf("%-8s", trial->target->name);
  for (int pass = 0; pass < BENCH_PASSES; pass++) {
    if (!options->timed[pass]) continue;
    const bench_result *own = &results[trial->row][pass];
    double ratio = speed_ratio(trial, own, &results[trial->base][pass]);
    printf(" | %s ", bench_pass_names[pass]);
    if (isnan(ratio)) {
      printf("%-12s", own->refused ? "refused" : "not measured");
    } else {
      printf("%-12.3f", ratio);
    }
  }
  printf(" | ");
  bench_row_print(stdout, &options->rows[trial->row]);
  putchar('\n');
}

/* Sums up `count` trials of one target. */
static void print_mean(const bench_options *options, bench_result (*results)[BENCH_PASSES],
                       const bench_trial *trials, int count) {
  for (int pass = 0; pass < BENCH_PASSES; pass++) {
    if (!options->timed[pass]) continue;
    double log_sum = 0;
    double worst = INFINITY;
    int measured = 0;
    for (const bench_trial *trial = trials; trial < trials + count; trial++) {
      double ratio = speed_ratio(trial, &results[trial->row][pass], &results[trial->base][pass]);
      if (isnan(ratio)) continue;
      log_sum += log(ratio);
      worst = fmin(worst, ratio);
      measured++;
    }
    if (measured)
      printf("%s, %s: geomean %.3f, worst %.3f, on %d of %d rows\n", trials->target->title,
             bench_pass_names[pass], exp(log_sum / measured), worst, measured, count);
  }
}

static void print_targets(const bench_options *options, bench_result (*results)[BENCH_PASSES]) {
  bench_trial trials[BENCH_MAX_ROWS];
  int count = bench_find_trials(options, trials);
  int against_peers = 0;
  if (count && !options->terse) putchar('\n');
  for (int i = 0, first = 0; i < count; i++) {
    const bench_target *target = trials[i].target;
    if (target != trials[first].target) first = i;
    if (trials[i].base < 0) {
      against_peers++;
      continue;
    }
    print_trial(options, results, &trials[i]);
    if (target->title && (i + 1 == count || trials[i + 1].target != target))
      print_mean(options, results, &trials[first], i + 1 - first);
  }
  if (against_peers && !options->terse)
    printf("compare.py gives the ratios of the %d rows that need a peer.\n", against_peers);
}

void bench_report_end(const bench_options *options, bench_result (*results)[BENCH_PASSES]) {
  if (!options->terse) putchar('\n');
  for (int pass = 0; pass < BENCH_PASSES; pass++)
    if (options->timed[pass]) print_summary(options, results, pass);
  print_targets(options, results);
}
