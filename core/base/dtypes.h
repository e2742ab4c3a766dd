/* The float types that the kernels take. The checks refuse any other. A type that joins the list
 * fails to compile in each place that has yet to learn it. */
#ifndef IG_CORE_BASE_DTYPES_H
#define IG_CORE_BASE_DTYPES_H

#include <assert.h>

#include "isograd.h"

/* Calls X(name, context) for each. */
#define IG_FLOAT_DTYPES(X, context) X(f32, context) X(f16, context) X(bf16, context)

/* Each name as an ig_dtype, and as a kernel's element type. */
#define IG_DTYPE_f32 IG_F32
#define IG_DTYPE_f16 IG_F16
#define IG_DTYPE_bf16 IG_BF16
#define IG_ELEMENT_f32 float
#define IG_ELEMENT_f16 ig::F16
#define IG_ELEMENT_bf16 ig::Bf16

/* A set of types has a bit for each. */
#define IG_TYPE(dtype) (1U << (unsigned)(dtype))
#define IG_AND_TYPE(name, unused) | IG_TYPE(IG_DTYPE_##name)
#define IG_FLOAT_TYPES (0U IG_FLOAT_DTYPES(IG_AND_TYPE, ))
#define IG_INDEX_TYPES (IG_TYPE(IG_I32) | IG_TYPE(IG_I64))

/* Stands in code that takes the last of its types for granted, as an `else` does. Host code uses a
 * switch without a default instead, but nvcc does not check those. */
#define IG_HANDLES(types) static_assert((types) == IG_FLOAT_TYPES, "a dtype is not handled here")
#define IG_F32_F16_BF16 (IG_TYPE(IG_F32) | IG_TYPE(IG_F16) | IG_TYPE(IG_BF16))

#endif
