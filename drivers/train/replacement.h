/* Writes a file so that its path holds the whole old one or the whole new one at every moment. A
 * call that cannot write removes the new file, and fails. */
#ifndef TRAIN_REPLACEMENT_H
#define TRAIN_REPLACEMENT_H

#include <limits.h>
#include <stdio.h>

typedef struct {
  const char *path;
  char target[PATH_MAX]; /* the path, with its links followed */
  char temporary[PATH_MAX + 16];
  FILE *file;
} train_replacement;

void train_replacement_begin(train_replacement *replacement, const char *path);
void train_replacement_write(train_replacement *replacement, const void *bytes, size_t count);
/* On return, the new file is on the disk under its path. */
void train_replacement_commit(train_replacement *replacement);
void train_replacement_cancel(train_replacement *replacement);

#endif
