/* Where the rows of a mask's table lie: a plane of them for each head and sequence that has a mask
 * of its own. */
#ifndef IG_CORE_ATTENTION_PLANES_H
#define IG_CORE_ATTENTION_PLANES_H

#include <stdint.h>

enum { IG_NOT_PACKED = 31 };

/* A head's rows are cut into slots. A sequence's plane starts at the slot that its index gives,
 * plus its first row shifted right, so packed sequences take room by their own lengths. */
typedef struct {
  int64_t slot_stride, head_stride; /* in elements; 0 where all share a plane */
  int32_t row_size;                 /* in elements */
  int32_t start_shift;              /* or IG_NOT_PACKED */
  int32_t slot_rows;
  int64_t head_rows, rows;
} ig_planes;

#endif
