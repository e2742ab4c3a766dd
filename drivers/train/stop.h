/* Signals that ask a run to save and stop. */
#ifndef TRAIN_STOP_H
#define TRAIN_STOP_H

/* From now on those signals are only noted, however often they come. */
void train_defer_signals(void);
/* The last one noted, or 0. */
int train_deferred_signal(void);
/* They act as they did before. */
void train_restore_signals(void);

#endif
