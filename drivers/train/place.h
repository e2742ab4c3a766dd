/* The name under which one run keeps its file. While the run holds it no other run can, and only
 * the file that the run found or last put there is ever replaced. */
#ifndef TRAIN_PLACE_H
#define TRAIN_PLACE_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { TRAIN_NAME_BYTES = PATH_MAX + 16 }; /* of a path with a suffix */

typedef struct {
  const char *path;
  char target[PATH_MAX];          /* the path, with its links followed */
  char current[TRAIN_NAME_BYTES]; /* the target, or a name beside it once that is taken */
  uint64_t known;                 /* the fingerprint of the file that may be replaced, or 0 */
  mode_t mode;
} train_place;

/* Fails if another run holds the place. A process holds one at most. */
void train_place_claim(train_place *place, const char *path);
/* Moves a finished file in. If the place holds a file that is not the known one, this says so, and
 * takes a new name beside it from then on. False, with errno, if the file is not moved. */
bool train_place_install(train_place *place, const char *finished);
/* Lets other runs in. Returns `path` if that leads to the last file, and otherwise its name. */
const char *train_place_release(const train_place *place);

#endif
