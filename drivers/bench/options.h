/* The command line. Bad arguments end the program with a message. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include "drivers/bench/rows.h"

enum { BENCH_EXIT_USAGE = 2, BENCH_MAX_ROWS = 256, BENCH_MAX_REPEATS = 100 };

typedef enum { BENCH_FORWARD, BENCH_BACKWARD, BENCH_PASSES } bench_pass;
extern const char *const bench_pass_names[BENCH_PASSES];

typedef struct {
  bench_row rows[BENCH_MAX_ROWS];
  bool for_target[BENCH_MAX_ROWS]; /* the row needs no peer but those of its targets */
  int row_count;
  bool timed[BENCH_PASSES];
  bool wants_backward; /* some row is meant for more than the forward */
  bool check, terse, list, plan;
  int repeats, rest_ms;
} bench_options;

void bench_options_parse(int argc, char **argv, bench_options *options);
void bench_add_row(bench_options *options, bench_row row, bool for_target);
/* Neither takes a negative number. */
int64_t bench_parse_number(const char *name, const char *text, int64_t low, int64_t high);
double bench_parse_real(const char *name, const char *text, double below);

#endif
