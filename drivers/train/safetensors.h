/* The safetensors container, for f32 matrices: the length of a JSON header in 8 little-endian
 * bytes, that header, and the tensors' bytes. */
#ifndef TRAIN_SAFETENSORS_H
#define TRAIN_SAFETENSORS_H

#include <jansson.h>
#include <stdint.h>

#include "replacement.h"

typedef struct {
  char name[64];
  int64_t rows, columns;
  void *data; /* not touched here */
} train_tensor;

static inline size_t train_tensor_bytes(const train_tensor *tensor) {
  return (size_t)(tensor->rows * tensor->columns) * sizeof(float);
}

/* Writes all but the tensors' bytes, which must follow in this order. */
void train_safetensors_begin(train_replacement *out, json_t *metadata, const train_tensor *tensors,
                             size_t count);

typedef struct {
  const char *path;
  FILE *file;
  json_t *header, *metadata;
  int64_t data_start, data_bytes;
} train_safetensors;

/* Reads the header. Returns NULL, or what is wrong, worded to follow the path. Close it either way.
 */
const char *train_safetensors_open(train_safetensors *in, const char *path);
void train_safetensors_close(train_safetensors *in);

/* Fails unless the file ends where its last tensor does. */
void train_safetensors_check_length(const train_safetensors *in);
/* Moves to a tensor's first byte. Fails unless the file has it, in f32 and with that shape. */
void train_safetensors_seek(const train_safetensors *in, const train_tensor *tensor);
void train_safetensors_read(const train_safetensors *in, void *bytes, size_t count);

#endif
