/* Prints results: a table as they come, or one terse line for each pass at the end. Failures go to
 * stderr in both. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "drivers/bench/result.h"

void bench_report_start(const bench_options *options);
void bench_report_row(const bench_options *options, int row,
                      const bench_result results[BENCH_PASSES]);
void bench_report_end(const bench_options *options, bench_result (*results)[BENCH_PASSES]);

#endif
