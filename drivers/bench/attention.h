/* Runs, checks and times one row of attention. */
#ifndef BENCH_ATTENTION_H
#define BENCH_ATTENTION_H

#include "drivers/bench/result.h"

void bench_attention(const bench_row *row, const bench_options *options,
                     bench_result results[BENCH_PASSES]);

#endif
