/* Text from the model. */
#ifndef TRAIN_SAMPLE_H
#define TRAIN_SAMPLE_H

#include "text.h"

/* Continues from bytes[0], filling the rest of the `count` bytes. If `text` is divided, the model
 * sees only the document that it is writing, as in training. */
void train_sample(train_model *model, train_text text, uint64_t seed, unsigned char *bytes,
                  int64_t count);

#endif
