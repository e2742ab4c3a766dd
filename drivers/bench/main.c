/* isograd-bench: checks and times the library on the GPU. docs/benchmark.md gives the method. */
#include <stdlib.h>

#include "drivers/bench/attention.h"
#include "drivers/bench/device.h"
#include "drivers/bench/plan.h"
#include "drivers/bench/report.h"

int main(int argc, char **argv) {
  static bench_options options;
  static bench_result results[BENCH_MAX_ROWS][BENCH_PASSES];
  bench_options_parse(argc, argv, &options);
  if (options.plan) {
    bench_print_plan(&options);
    return EXIT_SUCCESS;
  }
  if (options.list) {
    for (int row = 0; row < options.row_count; row++) {
      bench_row_print(stdout, &options.rows[row]);
      putchar('\n');
    }
    return EXIT_SUCCESS;
  }

  int devices = 0;
  bench_require(cudaGetDeviceCount(&devices), "the benchmark needs an NVIDIA GPU, and found none");
  bench_report_start(&options);
  bool failed = false;
  for (int row = 0; row < options.row_count; row++) {
    bench_attention(&options.rows[row], &options, results[row]);
    bench_report_row(&options, row, results[row]);
    for (int pass = 0; pass < BENCH_PASSES; pass++) failed |= *results[row][pass].failure != 0;
  }
  bench_report_end(&options, results);
  return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
