/* Where one document of a text ends and the next starts. No later byte decides it, so training and
 * sampling follow one rule, and a start gives away nothing of the bytes to predict. */
#ifndef TRAIN_DOCUMENTS_H
#define TRAIN_DOCUMENTS_H

#include <stdbool.h>
#include <stdint.h>

/* A document ends with a delimiter and any white space after it. Start from {.delimiter = ...}. */
typedef struct {
  const char *delimiter; /* not empty; NULL: a blank line, with LF, CRLF or CR line ends */
  int64_t start;         /* of the current document */
  int line_ends;         /* since the last byte that is not white space */
  bool has_text, ended;
} train_splitter;

/* Whether bytes[at] starts a document after the first. Call it for each byte in turn, from 0. */
bool train_starts_document(train_splitter *splitter, const unsigned char *bytes, int64_t at);

#endif
