/* Small questions about an ig_tensor. */
#ifndef IG_CORE_BASE_TENSOR_H
#define IG_CORE_BASE_TENSOR_H

#include "isograd.h"

#ifdef __cplusplus
extern "C" {
#endif

static inline bool ig_present(const ig_tensor *tensor) { return tensor->ndim != 0; }

/* Whether a checked [batch, row, head, column] tensor is the first columns of another. */
bool ig_is_first_columns(const ig_tensor *part, const ig_tensor *whole);

/* Bytes in an element; 0 for a value that is no ig_dtype. */
int ig_dtype_bytes(ig_dtype dtype);
/* "bf16", "i32" and so on. */
const char *ig_dtype_name(ig_dtype dtype);

#ifdef __cplusplus
}
#endif
#endif
