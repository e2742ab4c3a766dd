/* How the host describes a paged cache to kernels. */
#ifndef IG_CORE_ATTENTION_PAGES_H
#define IG_CORE_ATTENTION_PAGES_H

#include "isograd.h"

typedef struct {
  const void *table; /* [sequences, most pages] */
  int64_t strides[2];
  int32_t is_i64;
  int32_t count;
  int32_t rows; /* of a page; 0: the keys are not paged */
} ig_pages;

#endif
