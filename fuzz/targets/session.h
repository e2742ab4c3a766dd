/* One run of a target, for the two mains: libFuzzer's and the replayer's. */
#ifndef IGF_SESSION_H
#define IGF_SESSION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { IGF_DRAWN_INPUT_BYTES = 640 }; /* enough for every draw of any target */
enum { IGF_MOST_THREADS = 64 };
enum { IGF_MOST_INPUT_BYTES = 1 << 16, IGF_TIMEOUT_SECONDS = 60, IGF_NO_DEVICE_STATUS = 3 };

/* Forks, and returns in the child with the device ready. The parent stays behind to print the
 * counts and any finding, because a sanitizer, a signal or libFuzzer can end the child anywhere.
 * Reads --verbose (print each call), --bits (bits.h), --random=SEED, --threads=N, and three limits,
 * of which the first to be reached ends the run: --launches=N (inputs that launched a kernel),
 * --cuts=N (inputs that passed a cut check) and --seconds=N. */
void igf_session_start(const char *target, int argc, char **argv);
/* --seconds counts from the first call of this. */
void igf_session_start_clock(void);
/* Of --random, which only the replayer acts on; 0 without it. */
uint64_t igf_session_random_seed(void);
/* Of --threads, likewise. Each but the first thread calls igf_session_enter with its number. */
int igf_session_threads(void);
void igf_session_enter(int thread);
/* Where a finding is saved, unless its input came from a file. */
const char *igf_session_finding_path(void);
/* `path` is the input's file, or NULL. False once a limit is reached. */
bool igf_session_try(const uint8_t *data, size_t size, const char *path);

#endif
