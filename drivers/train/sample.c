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

void train_sample(train_model *model, train_text text, uint64_t seed, unsigned char *bytes,
                  int64_t count) {
  const train_ops *ops = model->ops;
  igh_random random = {seed};
  train_splitter splitter = {.delimiter = text.delimiter};
  int32_t *inputs = train_calloc((size_t)model->sizes.context, sizeof *inputs);
  for (int64_t next = 1; next < count; next++) {
    if (text.documents) train_starts_document(&splitter, bytes, next - 1);
    const int64_t written = next - splitter.start;
    const int64_t length = written < model->sizes.context ? written : model->sizes.context;
    for (int64_t i = 0; i < length; i++) inputs[i] = bytes[next - length + i];
    ops->upload(model->inputs, inputs, (size_t)length * sizeof *inputs);
    train_predict(model, 1, length);

    double logits[TRAIN_VOCABULARY];
    const void *last_row = train_element(model->logits, ops->wide, (length - 1) * TRAIN_VOCABULARY);
    train_read(ops, logits, last_row, ops->wide, TRAIN_VOCABULARY);
    bytes[next] = draw(logits, &random);
  }
  free(inputs);
}
