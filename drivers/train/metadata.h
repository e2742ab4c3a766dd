/* Values in a checkpoint's metadata, which safetensors limits to strings of UTF-8. */
#ifndef TRAIN_METADATA_H
#define TRAIN_METADATA_H

#include <jansson.h>
#include <stdint.h>

void train_put_number(json_t *metadata, const char *key, uint64_t value);
void train_put_hash(json_t *metadata, const char *key, uint64_t value);
/* With the fewest digits that read back as the same double. */
void train_put_real(json_t *metadata, const char *key, double value);
/* Any bytes; '%' and those outside printable ASCII become %HH. */
void train_put_bytes(json_t *metadata, const char *key, const char *bytes);

/* The string as it is stored; "" if there is none. */
const char *train_get(const json_t *metadata, const char *key);
/* What train_put_bytes was given, for free(). */
char *train_get_bytes(const json_t *metadata, const char *key);

/* The sum, over every key but "checksum", of the hash of the key, a zero byte and the value. A sum
 * has no order, which other writers do not keep. */
uint64_t train_metadata_checksum(json_t *metadata);

#endif
