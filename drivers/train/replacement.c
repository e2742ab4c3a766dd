#include "replacement.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "message.h"

static void check(train_replacement *replacement, bool succeeded) {
  if (succeeded) return;
  const int error = errno;
  train_replacement_cancel(replacement);
  train_fail("cannot write %s: %s", replacement->path, strerror(error));
}

/* The permissions of the file at `path`, or those that a new one would get. */
static mode_t mode_for(const char *path) {
  struct stat status;
  if (stat(path, &status) == 0) return status.st_mode & 0777;
  const mode_t mask = umask(0);
  umask(mask);
  return 0666 & ~mask;
}

void train_replacement_begin(train_replacement *replacement, const char *path) {
  *replacement = (train_replacement){.path = path};
  (void)signal(SIGXFSZ, SIG_IGN); /* so that a size limit is an error like a full disk */
  if (realpath(path, replacement->target)) {
    check(replacement, access(path, W_OK) == 0); /* a rename would ignore the file's permissions */
  } else {
    check(replacement, errno == ENOENT);
    (void)snprintf(replacement->target, sizeof replacement->target, "%s", path);
  }
  (void)snprintf(replacement->temporary, sizeof replacement->temporary, "%s.part-XXXXXX",
                 replacement->target);
  const int descriptor = mkstemp(replacement->temporary);
  check(replacement, descriptor >= 0);
  (void)fchmod(descriptor, mode_for(path)); /* some file systems have no permissions */
  replacement->file = fdopen(descriptor, "wb");
  check(replacement, replacement->file != NULL);
}

void train_replacement_write(train_replacement *replacement, const void *bytes, size_t count) {
  check(replacement, fwrite(bytes, 1, count, replacement->file) == count);
}

void train_replacement_commit(train_replacement *replacement) {
  check(replacement, fflush(replacement->file) == 0 && fsync(fileno(replacement->file)) == 0 &&
                         rename(replacement->temporary, replacement->target) == 0);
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
