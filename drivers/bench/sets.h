/* The built-in sets of rows, and the comparisons that they make. */
#ifndef BENCH_SETS_H
#define BENCH_SETS_H

#include "drivers/bench/options.h"

/* A target changes each of its base rows, and sets the result's speed against that of the base
 * row, or against that of the fastest of some peers on the same row. */
typedef struct {
  const char *name;                /* also of the set that measures it */
  const char *const *bases;        /* ends with NULL */
  const char *change;              /* NULL: none */
  const char *peers[BENCH_PASSES]; /* as compare.py names them */
  bool by_time;                    /* the base row does more work, so rates would mislead */
  bool forward_only;               /* unless a flag chooses the passes */
  bool apart;                      /* the set "targets" leaves it out */
  const char *title;               /* of a line with its rows' mean and worst ratio, or NULL */
} bench_target;

/* A target on two places in the options' rows. Against peers, `base` is -1. */
typedef struct {
  const bench_target *target;
  int row, base;
} bench_trial;

/* Ends the program with a message if there is no such set. */
void bench_add_set(bench_options *options, const char *name);
/* Finds every target whose rows are among those chosen, and returns their number. */
int bench_find_trials(const bench_options *options, bench_trial trials[BENCH_MAX_ROWS]);

#endif
