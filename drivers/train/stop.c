#include "stop.h"

#include <signal.h>
#include <stddef.h>

/* SIGPIPE, since Ctrl-C also ends the reader of a pipe. SIGUSR1, since mpirun and job schedulers
 * pass it on with no SIGKILL behind it. */
static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGUSR1};
enum { SIGNALS = sizeof signals / sizeof *signals };

static struct sigaction before[SIGNALS];
static _Atomic int noted; /* any thread may get the signal */

static void note(int number) { noted = number; }

void train_defer_signals(void) {
  const struct sigaction defer = {.sa_handler = note, .sa_flags = SA_RESTART};
  for (int i = 0; i < SIGNALS; i++) {
    sigaction(signals[i], NULL, &before[i]);
    if (signals[i] == SIGHUP && before[i].sa_handler == SIG_IGN) continue; /* under nohup */
    sigaction(signals[i], &defer, NULL);
  }
}

int train_deferred_signal(void) { return noted; }

void train_restore_signals(void) {
  for (int i = 0; i < SIGNALS; i++) sigaction(signals[i], &before[i], NULL);
}
