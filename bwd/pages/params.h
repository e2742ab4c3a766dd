/* What the host passes to the kernels round a paged backward. */
#ifndef IG_BWD_PAGES_PARAMS_H
#define IG_BWD_PAGES_PARAMS_H

#include "core/attention/operands.h"
#include "core/attention/pages.h"

enum { IG_UNUSED_SLOT = -1 };

/* A checked copy of the page table. A sequence's list starts at the slot of its first key. */
typedef struct {
  int32_t *ids;  /* [sequences][slots]: a page in use, or IG_UNUSED_SLOT */
  int32_t slots; /* enough for max_k keys after any left padding */
  ig_pages pages;
  ig_geometry geometry; /* of the paged call */
} ig_page_lists;

typedef struct {
  ig_page_lists lists;
  int32_t *offsets; /* out [sequences + 1]: where each one's staged rows start; or NULL */
} ig_list_pages_params;

/* K, V or a gradient, in the cache and in the workspace. There, key j of sequence s is row
 * s * max_k + j, of aligned rows with one stride. */
typedef struct {
  ig_tensor paged, staged;
  int32_t in_vectors; /* the paged rows start and end at multiples of 16 bytes */
} ig_staged_pages;

typedef struct {
  ig_page_lists lists;
  ig_staged_pages operands[IG_OPERANDS];
} ig_gather_pages_params;

typedef struct {
  ig_tensor gradients[IG_OPERANDS];
  int32_t in_vectors[IG_OPERANDS];
} ig_clear_gradients_params;

typedef struct {
  ig_page_lists lists;
  ig_staged_pages gradients[IG_OPERANDS];
  /* The inverted index, ascending: a page above `page_shift` bits of its place in the lists. Unused
   * slots come last, with the number of pages for a page. */
  const uint64_t *uses;
  int32_t page_shift;
  int32_t accumulate;
} ig_sum_into_pages_params;

#endif
