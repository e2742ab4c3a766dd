/* Whether two ways to a file lead to the same one. Links are followed. */
#ifndef TRAIN_SAME_FILE_H
#define TRAIN_SAME_FILE_H

#include <stdbool.h>
#include <sys/stat.h>

static inline bool train_leads_to(const char *path, const struct stat *file) {
  struct stat named;
  return stat(path, &named) == 0 && named.st_dev == file->st_dev && named.st_ino == file->st_ino;
}

static inline bool train_is_open_as(const char *path, int descriptor) {
  struct stat file;
  return fstat(descriptor, &file) == 0 && train_leads_to(path, &file);
}

static inline bool train_is_same_file(const char *path, const char *other) {
  struct stat file;
  return stat(other, &file) == 0 && train_leads_to(path, &file);
}

#endif
