/* Compares sampled rows of a finished pass with the f64 reference. */
#ifndef BENCH_CHECK_H
#define BENCH_CHECK_H

#include "drivers/bench/result.h"
#include "drivers/bench/sequences.h"

/* The tensors are on the GPU, row-major without gaps, but V may be transposed, or K's first
 * columns. Sets the result's error and failure. */
void bench_check(const ig_attention *attention, const ig_attention_grads *grads,
                 const bench_sequences *sequences, bench_pass pass, bench_result *result);

#endif
