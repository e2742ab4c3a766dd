#include "metadata.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "message.h"
#include "support/hash.h"

void train_put_number(json_t *metadata, const char *key, uint64_t value) {
  json_object_set_new(metadata, key, json_sprintf("%" PRIu64, value));
}

void train_put_hash(json_t *metadata, const char *key, uint64_t value) {
  json_object_set_new(metadata, key, json_sprintf("%016" PRIx64, value));
}

void train_put_real(json_t *metadata, const char *key, double value) {
  for (int digits = 1; digits <= DBL_DECIMAL_DIG; digits++) {
    json_object_set_new(metadata, key, json_sprintf("%.*g", digits, value));
    if (strtod(train_get(metadata, key), NULL) == value) return;
  }
}

void train_put_bytes(json_t *metadata, const char *key, const char *bytes) {
  char *text = train_calloc(3 * strlen(bytes) + 1, 1);
  char *end = text;
  for (const unsigned char *at = (const unsigned char *)bytes; *at; at++) {
    end += sprintf(end, *at >= ' ' && *at <= '~' && *at != '%' ? "%c" : "%%%02X", *at);
  }
  json_object_set_new(metadata, key, json_string(text));
  free(text);
}

const char *train_get(const json_t *metadata, const char *key) {
  const char *value = json_string_value(json_object_get(metadata, key));
  return value ? value : "";
}

char *train_get_bytes(const json_t *metadata, const char *key) {
  const char *text = train_get(metadata, key);
  char *bytes = train_calloc(strlen(text) + 1, 1);
  for (char *end = bytes; *text; end++) {
    if (*text == '%' && isxdigit((unsigned char)text[1]) && isxdigit((unsigned char)text[2])) {
      *end = (char)strtol((char[]){text[1], text[2], 0}, NULL, 16);
      text += 3;
    } else {
      *end = *text++;
    }
  }
  return bytes;
}

uint64_t train_metadata_checksum(json_t *metadata) {
  uint64_t sum = 0;
  for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at)) {
    const char *key = json_object_iter_key(at);
    const char *value = train_get(metadata, key);
    if (strcmp(key, "checksum") == 0) continue;
    sum += igh_hash(igh_hash(IGH_HASH_START, key, strlen(key) + 1), value, strlen(value));
  }
  return sum;
}
