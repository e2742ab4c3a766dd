/* How the host describes a call's offsets, lengths and pages to the kernels that check them. */
#ifndef IG_CORE_ATTENTION_LENGTHS_H
#define IG_CORE_ATTENTION_LENGTHS_H

#include "core/attention/geometry.h"
#include "core/attention/pages.h"

typedef struct {
  const void *data; /* or NULL */
  int64_t stride;
  int32_t is_i64;
} ig_integers;

typedef struct {
  ig_integers offsets[IG_SIDES], left_pads[IG_SIDES], counts[IG_SIDES];
  ig_pages pages;
  uint32_t *faults; /* or NULL */
} ig_lengths;

#endif
