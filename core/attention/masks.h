/* How the host describes to the kernels the masks that lie on the device. */
#ifndef IG_CORE_ATTENTION_MASKS_H
#define IG_CORE_ATTENTION_MASKS_H

#include "core/attention/geometry.h"
#include "core/device/host_and_device.h"

enum {
  IG_BITS_COLUMNS = 128, /* in a group of packed bits */
  IG_BITS_WORDS = 4      /* in a row of such a group */
};

/* A block mask with one bit for each score, for fragments whose rows are of one side. It is
 * [planes][groups of columns][that side's blocks][IG_BITS_WORDS]. Word w has the columns of the
 * lanes whose index is w modulo 4, in the order of a fragment. */
typedef struct {
  uint32_t *words; /* NULL: a fragment spans few blocks, and reads the mask itself */
  int64_t plane_words;
  int32_t blocks;
} ig_block_bits;

typedef struct {
  ig_tensor mask;         /* may be absent */
  int32_t size[IG_SIDES]; /* up to IG_MAX_SEQLEN, which a broadcast side has */
  ig_block_bits bits[IG_SIDES];
  /* The planes from one sequence to the next, and from one head to the next. */
  int32_t sequence_planes, head_planes;
} ig_blocks;

typedef struct {
  const int32_t *bounds;
  int64_t sequence_stride, head_stride, key_stride, bound_stride;
  int64_t start_stride; /* key_stride, or 0 if keys count from their sequence's first */
  int32_t count;        /* of a key's ranges; 0: the call has none */
} ig_key_ranges;

typedef struct {
  ig_blocks blocks;
  ig_key_ranges ranges;
} ig_masks;

IG_HOST_AND_DEVICE bool ig_has_masks(const ig_masks *masks) {
  return masks->blocks.mask.ndim != 0 || masks->ranges.count != 0;
}

#endif
