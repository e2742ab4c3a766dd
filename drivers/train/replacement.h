/* Writes a file so that its place holds the whole old one or the whole new one at every moment. A
 * call that cannot write removes the new file, and fails. */
#ifndef TRAIN_REPLACEMENT_H
#define TRAIN_REPLACEMENT_H

#include <stdio.h>

#include "place.h"

typedef struct {
  train_place *place;
  char temporary[TRAIN_NAME_BYTES];
  FILE *file;
} train_replacement;

void train_replacement_begin(train_replacement *replacement, train_place *place);
void train_replacement_write(train_replacement *replacement, const void *bytes, size_t count);
/* On return, the new file is on the disk under the place's current name. */
void train_replacement_commit(train_replacement *replacement);
void train_replacement_cancel(train_replacement *replacement);

#endif
