/* The one lock file that a process may hold. The system ends the lock with the process, so the file
 * that a crash leaves locks nothing. */
#ifndef TRAIN_LOCK_H
#define TRAIN_LOCK_H

#include <stdbool.h>

/* False, with errno, if it cannot be had: EWOULDBLOCK means that another process holds it. */
bool train_lock_take(const char *path);
/* Removes the file, if the lock is held. exit() calls this too. */
void train_lock_release(void);

#endif
