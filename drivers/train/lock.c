#include "lock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "same_file.h"

static char *held_path;
static int held = -1;

bool train_lock_take(const char *path) {
  for (;;) {
    const int lock = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (lock < 0) return false;
    /* On a file system without locks all may pass, and place.c still keeps each one's file. */
    if (flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      close(lock);
      errno = EWOULDBLOCK;
      return false;
    }
    if (train_is_open_as(path, lock)) {
      held = lock;
      held_path = strdup(path);
      return held_path != NULL && atexit(train_lock_release) == 0;
    }
    /* Its last holder removed it between the open and the lock. */
    close(lock);
  }
}

void train_lock_release(void) {
  if (held_path == NULL) return;
  /* A lock file is empty, so any other is someone else's. */
  if (train_is_open_as(held_path, held) && lseek(held, 0, SEEK_END) == 0) unlink(held_path);
  close(held);
  free(held_path);
  held_path = NULL;
}
