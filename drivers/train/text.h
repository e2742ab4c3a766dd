/* The bytes to train on, and the batches cut from them. */
#ifndef TRAIN_TEXT_H
#define TRAIN_TEXT_H

#include "documents.h"
#include "model.h"

typedef struct {
  const char *name;
  const unsigned char *bytes;
  int64_t length;
  void *owned;
  int64_t documents;     /* 0: the text is not divided */
  const char *delimiter; /* as in train_splitter */
  uint8_t *starts;       /* a bit for each byte: whether it starts a later document */
} train_text;

/* The file at `path`, or the built-in text for NULL. Fails unless it is longer than `context`. */
train_text train_text_read(const char *path, int64_t context);
/* Divides the text into documents. Fails unless it has at least two. */
void train_text_divide(train_text *text, const char *delimiter);
void train_text_free(train_text text);

/* In nats: the least loss on this text for a model that sees only the byte before. */
double train_bigram_entropy(train_text text);

/* Sets the model's inputs, targets and documents to its share of the step's batch, which depends
 * on the text, sizes, seed and step alone. */
void train_load_batch(train_model *model, train_text text, uint64_t seed, int64_t step);

#endif
