/* Turns a fuzzer's bytes into bounded values. Draws consume the tail, so the bytes left are
 * payload. Zero bytes give the least or plainest value, and so does an input that has run out. */
#ifndef IGF_INPUT_H
#define IGF_INPUT_H

#include "fuzz/harness/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  const uint8_t *data;
  size_t size;
} igf_input;

/* The bytes ahead of a fresh input's last 512, which the usual draws never reach. A choice that is
 * drawn from them leaves every shorter input its meaning. */
igf_input igf_spare_bytes(const igf_input *input);

uint64_t igf_bits(igf_input *input, int bytes);
int64_t igf_between(igf_input *input, int64_t low, int64_t high); /* ends included */
bool igf_one_in(igf_input *input, int n);                         /* n is at most 256 */
/* Like igf_between for 0 <= low, but mostly small or within 1 of a tile's edge. */
int64_t igf_extent(igf_input *input, int64_t low, int64_t high);
#define IGF_PICK(input, array) \
  ((array)[igf_between(input, 0, (int64_t)(sizeof(array) / sizeof *(array)) - 1)])

typedef enum {
  IGF_ALIGNED_ROWS = 1, /* the last axis stays contiguous, and rows keep 16-byte alignment */
  IGF_DISTINCT = 2      /* no zero strides, as an output needs */
} igf_layout_rule;

/* Padded, permuted, zero, negative and huge strides, alignment, and the end that is fenced.
 * `like` gives the shape, and `rules` is a set of igf_layout_rule. */
igh_layout igf_layout(igf_input *input, const ig_tensor *like, unsigned rules);

#ifdef __cplusplus
}
#endif
#endif
