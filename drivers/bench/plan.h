/* What compare.py is to run, so that the rows and targets are written down once. */
#ifndef BENCH_PLAN_H
#define BENCH_PLAN_H

#include "drivers/bench/options.h"

/* Prints the chosen rows and their targets as JSON. */
void bench_print_plan(const bench_options *options);

#endif
