#include "sample.h"

#include <math.h>
#include <stdlib.h>

#include "message.h"
#include "support/random.h"

#define TEMPERATURE 0.8

/* Adding Gumbel noise to the logits and taking the largest draws from their softmax. */
static unsigned char draw(const double *logits, igh_random *random) {
  int best = 0;
  double best_score = -INFINITY;
  for (int i = 0; i < TRAIN_VOCABULARY; i++) {
    const double score = logits[i] / TEMPERATURE - log(-log(igh_random_uniform(random)));
    if (score > best_score) {
      best = i;
      best_score = score;
    }
  }
  return (unsigned char)best;
}

train_sampler train_sampler_new(train_model *model, train_text text) {
  return (train_sampler){model, text.documents > 0, {.delimiter = text.delimiter}};
}

/* The first byte that the model sees. Dropping the oldest byte would change every cached row after
 * it, so a full cache starts again from the latest half of a context. */
static int64_t first_seen(const train_sampler *sampler, int64_t count) {
  const int64_t context = sampler->model->sizes.context;
  const int64_t start = sampler->splitter.start;
  const int64_t first = start > sampler->first ? start : sampler->first;
  if (count - first <= context) return first;
  return count - (sampler->end == 0 ? context : (context + 1) / 2);
}

void train_sampler_predict(train_sampler *sampler, const unsigned char *bytes, int64_t count,
                           double logits[TRAIN_VOCABULARY]) {
  train_model *model = sampler->model;
  const train_ops *ops = model->ops;
  for (int64_t at = sampler->end; sampler->divided && at < count; at++) {
    train_starts_document(&sampler->splitter, bytes, at);
  }
  const int64_t first = first_seen(sampler, count);
  const int64_t cached = first == sampler->first ? sampler->end - first : 0;
  const int64_t added = count - first - cached;
  int32_t *inputs = train_calloc((size_t)added, sizeof *inputs);
  for (int64_t i = 0; i < added; i++) inputs[i] = bytes[count - added + i];
  ops->upload(model->inputs, inputs, (size_t)added * sizeof *inputs);
  free(inputs);
  train_extend(model, cached, added);
  sampler->first = first;
  sampler->end = count;

  const void *last_row = train_element(model->logits, ops->wide, (added - 1) * TRAIN_VOCABULARY);
  train_read(ops, logits, last_row, ops->wide, TRAIN_VOCABULARY);
}

void train_sample(train_sampler *sampler, uint64_t seed, unsigned char *bytes, int64_t given,
                  int64_t count) {
  igh_random random = {seed};
  for (int64_t next = given; next < count; next++) {
    double logits[TRAIN_VOCABULARY];
    train_sampler_predict(sampler, bytes, next, logits);
    bytes[next] = draw(logits, &random);
  }
}
