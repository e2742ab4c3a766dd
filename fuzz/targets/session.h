/* One run of a target, for the two mains: libFuzzer's and the replayer's. */
#ifndef IGF_SESSION_H
#define IGF_SESSION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { IGF_MOST_INPUT_BYTES = 1 << 16, IGF_TIMEOUT_SECONDS = 60, IGF_NO_DEVICE_STATUS = 3 };

/* Forks, and returns in the child with the device ready. The parent stays behind to print the
 * counts and any finding, because a sanitizer, a signal or libFuzzer can end the child anywhere.
 * Reads --launches=N (stop after N inputs that launched a kernel), --verbose (print each call) and
 * --bits (bits.h). */
void igf_session_start(const char *target, int argc, char **argv);
/* Where a finding is saved, unless its input came from a file. */
const char *igf_session_finding_path(void);
/* `path` is the input's file, or NULL. False once enough inputs have launched. */
bool igf_session_try(const uint8_t *data, size_t size, const char *path);

#endif
