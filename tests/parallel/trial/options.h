/* The command line of isograd-parallel. */
#ifndef PARALLEL_OPTIONS_H
#define PARALLEL_OPTIONS_H

#include "trial.h"

typedef struct {
  cp_trial trial; /* its cuts are for free() */
  ig_backend backend;
  comm_transport transport;
} cp_options;

/* Every rank calls it. It ends the job after --help or a bad option. */
cp_options cp_parse_options(int argc, char **argv);

#endif
