/* The training loop. */
#ifndef TRAIN_LOOP_H
#define TRAIN_LOOP_H

#include "run.h"

/* Trains and saves until the last step, --stop-after or a deferred signal, which it returns. */
int train_loop(train_run *run);
/* Of the last progress line, if the last step had one. */
double train_mean_loss(const train_run *run);

#endif
