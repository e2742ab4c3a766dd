#include "replacement.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "message.h"

static void check(train_replacement *replacement, bool succeeded) {
  if (succeeded) return;
  const int error = errno;
  train_replacement_cancel(replacement);
  train_fail("cannot write %s: %s", replacement->place->path, strerror(error));
}

void train_replacement_begin(train_replacement *replacement, train_place *place) {
  *replacement = (train_replacement){.place = place};
  (void)signal(SIGXFSZ, SIG_IGN); /* so that a size limit is an error like a full disk */
  (void)snprintf(replacement->temporary, sizeof replacement->temporary, "%s.part-XXXXXX",
                 place->target);
  const int descriptor = mkstemp(replacement->temporary);
  check(replacement, descriptor >= 0);
  replacement->file = fdopen(descriptor, "wb");
  check(replacement, replacement->file != NULL);
}

void train_replacement_write(train_replacement *replacement, const void *bytes, size_t count) {
  check(replacement, fwrite(bytes, 1, count, replacement->file) == count);
}

void train_replacement_commit(train_replacement *replacement) {
  check(replacement, fflush(replacement->file) == 0 && fsync(fileno(replacement->file)) == 0 &&
                         train_place_install(replacement->place, replacement->temporary));
  (void)fclose(replacement->file);
  /* This only hurries the rename to the disk, and not every file system allows it. */
  const int folder = open(dirname(replacement->temporary), O_RDONLY);
  if (folder < 0) return;
  (void)fsync(folder);
  close(folder);
}

void train_replacement_cancel(train_replacement *replacement) {
  if (!replacement->file) return;
  (void)fclose(replacement->file);
  unlink(replacement->temporary);
}
