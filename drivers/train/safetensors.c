#include "safetensors.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "message.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are stored as they are");

enum { MAX_HEADER_BYTES = 100000000, DATA_ALIGNMENT = 8 }; /* as in the format's own library */

static json_t *entry_of(const train_tensor *tensor, json_int_t start) {
  return json_pack("{s:s, s:[II], s:[II]}", "dtype", "F32", "shape", (json_int_t)tensor->rows,
                   (json_int_t)tensor->columns, "data_offsets", start,
                   start + (json_int_t)train_tensor_bytes(tensor));
}

/* Where an entry's bytes start (0) or end (1); 0 if it does not say. */
static int64_t offset_of(const json_t *entry, size_t side) {
  return json_integer_value(json_array_get(json_object_get(entry, "data_offsets"), side));
}

void train_safetensors_begin(train_replacement *out, json_t *metadata, const train_tensor *tensors,
                             size_t count) {
  json_t *header = json_pack("{s:O}", "__metadata__", metadata);
  json_int_t start = 0;
  for (size_t i = 0; i < count; i++) {
    json_object_set_new(header, tensors[i].name, entry_of(&tensors[i], start));
    start += (json_int_t)train_tensor_bytes(&tensors[i]);
  }
  char *text = json_dumps(header, JSON_COMPACT);
  const size_t length = strlen(text);
  const uint64_t padded = (length + DATA_ALIGNMENT - 1) / DATA_ALIGNMENT * DATA_ALIGNMENT;
  train_replacement_write(out, &padded, sizeof padded);
  train_replacement_write(out, text, length);
  train_replacement_write(out, "       ", padded - length);
  free(text);
  json_decref(header);
}

const char *train_safetensors_open(train_safetensors *in, const char *path) {
  *in = (train_safetensors){.path = path};
  struct stat status;
  if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) return "is not a regular file";
  in->file = fopen(path, "rb");
  if (!in->file || fstat(fileno(in->file), &status) != 0) {
    train_fail("cannot read %s: %s", path, strerror(errno));
  }
  uint64_t length = 0;
  if (status.st_size == 0) return "is empty";
  if (status.st_size <= (off_t)sizeof length) return "is cut off, or not a safetensors file";
  train_safetensors_read(in, &length, sizeof length);
  if (length > MAX_HEADER_BYTES || ungetc(getc(in->file), in->file) != '{') {
    return "is not a safetensors file";
  }
  in->data_start = (int64_t)(sizeof length + length);
  in->data_bytes = status.st_size - in->data_start;
  if (in->data_bytes < 0) return "is cut off within its header";

  char *text = train_calloc(length, 1);
  train_safetensors_read(in, text, length);
  in->header = json_loadb(text, length, JSON_REJECT_DUPLICATES, NULL);
  in->metadata = json_object_get(in->header, "__metadata__");
  free(text);
  return in->header ? NULL : "is damaged: its header is not valid JSON";
}

void train_safetensors_close(train_safetensors *in) {
  if (in->file) (void)fclose(in->file);
  json_decref(in->header);
}

void train_safetensors_check_length(const train_safetensors *in) {
  int64_t end = 0;
  const char *name = NULL;
  const json_t *entry = NULL;
  json_object_foreach(in->header, name, entry) {
    if (offset_of(entry, 1) > end) end = offset_of(entry, 1);
  }
  if (end == in->data_bytes) return;
  train_fail("%s is %s: it has %" PRId64 " bytes of tensors, and its header lists %" PRId64,
             in->path, end > in->data_bytes ? "cut off" : "damaged", in->data_bytes, end);
}

void train_safetensors_seek(const train_safetensors *in, const train_tensor *tensor) {
  const json_t *entry = json_object_get(in->header, tensor->name);
  if (!entry) train_fail("%s is damaged: it has no tensor %s", in->path, tensor->name);
  const int64_t start = offset_of(entry, 0);
  json_t *wanted = start >= 0 && start < in->data_bytes ? entry_of(tensor, start) : NULL;
  if (!json_equal(entry, wanted)) {
    train_fail("%s is damaged or converted: %s is not stored as F32 [%" PRId64 ", %" PRId64 "]",
               in->path, tensor->name, tensor->rows, tensor->columns);
  }
  json_decref(wanted);
  if (fseeko(in->file, in->data_start + start, SEEK_SET) != 0) {
    train_fail("cannot read %s: %s", in->path, strerror(errno));
  }
}

void train_safetensors_read(const train_safetensors *in, void *bytes, size_t count) {
  if (fread(bytes, 1, count, in->file) == count) return;
  if (ferror(in->file)) train_fail("cannot read %s: %s", in->path, strerror(errno));
  train_fail("%s was cut off while it was read", in->path);
}
