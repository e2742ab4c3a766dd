/* Text from the model, through its paged cache. */
#ifndef TRAIN_SAMPLE_H
#define TRAIN_SAMPLE_H

#include "text.h"

/* Follows one growing text. It owns the model's cache, so a model has one at a time. */
typedef struct {
  train_model *model;
  bool divided; /* the model sees only the document that it is writing, as in training */
  train_splitter splitter;
  int64_t first, end; /* the bytes in the cache */
} train_sampler;

/* `text` only says how documents are divided. */
train_sampler train_sampler_new(train_model *model, train_text text);
/* The logits of the byte after `count` bytes, which are those of the last call and at least one
 * more. They have the bits that train_forward gives without dropout, on the bytes from `first`. */
void train_sampler_predict(train_sampler *sampler, const unsigned char *bytes, int64_t count,
                           double logits[TRAIN_VOCABULARY]);

/* Continues the first `given` bytes, at least one, up to `count` in all. */
void train_sample(train_sampler *sampler, uint64_t seed, unsigned char *bytes, int64_t given,
                  int64_t count);

#endif
