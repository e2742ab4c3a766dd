/* Text from the model. */
#ifndef TRAIN_SAMPLE_H
#define TRAIN_SAMPLE_H

#include "model.h"

/* Continues from bytes[0], filling the rest of the `count` bytes. */
void train_sample(train_model *model, uint64_t seed, unsigned char *bytes, int64_t count);

#endif
