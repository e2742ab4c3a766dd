#define _GNU_SOURCE
#include "place.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lock.h"
#include "message.h"
#include "same_file.h"
#include "support/hash.h"

enum { MOST_LINKS = 40, FINGERPRINT_BYTES = 1 << 20 };

static void check(bool succeeded, const char *name) {
  if (!succeeded) train_fail("cannot write %s: %s", name, strerror(errno));
}

/* realpath would refuse a link to a file that is not there yet. */
static void follow_links(const char *path, char target[PATH_MAX]) {
  char next[PATH_MAX];
  ssize_t length = snprintf(next, sizeof next, "%s", path);
  size_t folder = 0;
  for (int links = 0; length >= 0; links++) {
    errno = links > MOST_LINKS ? ELOOP : ENAMETOOLONG;
    check(links <= MOST_LINKS && folder + (size_t)length < PATH_MAX, path);
    memcpy(target + folder, next, (size_t)length);
    target[folder + (size_t)length] = '\0';
    length = readlink(target, next, sizeof next);
    const char *slash = strrchr(target, '/');
    folder = slash && next[0] != '/' ? (size_t)(slash + 1 - target) : 0;
  }
}

/* A checkpoint's first bytes hold the hash of the rest. Unlike an inode and its times, they stay
 * the same when the file is touched or copied back. Gives 0 for all but a regular file. */
static uint64_t fingerprint(const char *name) {
  struct stat status;
  if (lstat(name, &status) != 0 || !S_ISREG(status.st_mode)) return 0;
  const int file = open(name, O_RDONLY | O_NONBLOCK);
  if (file < 0) return 0;
  char *start = train_calloc(FINGERPRINT_BYTES, 1);
  const ssize_t count = read(file, start, FINGERPRINT_BYTES);
  uint64_t hash = igh_hash(IGH_HASH_START, &status.st_size, sizeof status.st_size);
  hash = count < 0 ? 0 : igh_hash(hash, start, (size_t)count) | 1;
  free(start);
  close(file);
  return hash;
}

void train_place_claim(train_place *place, const char *path) {
  const mode_t mask = umask(0);
  umask(mask);
  *place = (train_place){.path = path, .mode = 0666 & ~mask};
  struct stat status;
  if (stat(path, &status) == 0) {
    check(access(path, W_OK) == 0, path);
    place->mode = status.st_mode & 0777;
  } else {
    check(errno == ENOENT, path);
  }
  follow_links(path, place->target);
  (void)snprintf(place->current, sizeof place->current, "%s", place->target);

  char lock[TRAIN_NAME_BYTES];
  (void)snprintf(lock, sizeof lock, "%s.train-lock", place->target);
  const bool locked = train_lock_take(lock);
  if (!locked && errno == EWOULDBLOCK) {
    train_fail("another run is saving to %s; let it end, or give --save another file name", path);
  }
  check(locked, errno == ENOENT ? place->target : lock);
  place->known = fingerprint(place->target);
}

static bool is_known(const train_place *place) {
  return place->known != 0 && fingerprint(place->current) == place->known;
}

/* A rename would ignore the file's permissions, so this asks for them. */
static bool may_replace(const train_place *place) {
  struct stat status;
  if (lstat(place->current, &status) != 0) return errno == ENOENT;
  return access(place->current, W_OK) == 0 && is_known(place);
}

static bool move_in(const train_place *place, const char *finished) {
  if (renameat2(AT_FDCWD, finished, AT_FDCWD, place->current, RENAME_NOREPLACE) == 0) return true;
  return may_replace(place) && rename(finished, place->current) == 0;
}

static bool move_beside(train_place *place, const char *finished) {
  char name[TRAIN_NAME_BYTES];
  (void)snprintf(name, sizeof name, "%s.kept-XXXXXX", place->target);
  const int reserved = mkstemp(name);
  if (reserved < 0 || close(reserved) != 0 || rename(finished, name) != 0) return false;
  char line[3 * TRAIN_NAME_BYTES];
  (void)snprintf(line, sizeof line, "%s is not this run's to replace any more; saving to %s",
                 place->current, name);
  train_print_error(line);
  memcpy(place->current, name, sizeof name);
  return true;
}

bool train_place_install(train_place *place, const char *finished) {
  const uint64_t next = fingerprint(finished);
  struct stat old;
  if (stat(place->current, &old) == 0 && may_replace(place)) place->mode = old.st_mode & 0777;
  (void)chmod(finished, place->mode); /* some file systems have no permissions */
  if (!move_in(place, finished) && !move_beside(place, finished)) return false;
  place->known = next;
  return true;
}

const char *train_place_release(const train_place *place) {
  train_lock_release();
  return train_is_same_file(place->path, place->current) ? place->path : place->current;
}
