#include "support/element.h"

#include <float.h>
#include <math.h>

#include "support/vectors.h"

static const struct {
  const char *name;
  size_t bytes;
  double epsilon, tiniest, largest;
} formats[] = {
    [IG_F32] = {"f32", 4, FLT_EPSILON, FLT_TRUE_MIN, FLT_MAX},
    [IG_F16] = {"f16", 2, 0x1p-10, 0x1p-24, 65504},
    [IG_BF16] = {"bf16", 2, 0x1p-7, 0x1p-133, 0x1.fep127},
    [IG_F64] = {"f64", 8, DBL_EPSILON, DBL_TRUE_MIN, DBL_MAX},
    [IG_I32] = {"i32", 4, 0, 1, INT32_MAX},
    [IG_I64] = {"i64", 8, 0, 1, 0x1p63},
    [IG_U8] = {"u8", 1, 0, 1, UINT8_MAX},
};

size_t igh_dtype_bytes(ig_dtype dtype) { return formats[dtype].bytes; }
const char *igh_dtype_name(ig_dtype dtype) { return formats[dtype].name; }
double igh_epsilon(ig_dtype dtype) { return formats[dtype].epsilon; }
double igh_tiniest(ig_dtype dtype) { return formats[dtype].tiniest; }
double igh_largest(ig_dtype dtype) { return formats[dtype].largest; }

typedef union {
  float value;
  uint32_t bits;
} f32_bits;

typedef union {
  double value;
  uint64_t bits;
} f64_bits;

/* Adding a number whose last place is the format's, and taking it away, rounds to that place. */
static inline double round_narrow(ig_dtype dtype, double value) {
  const double size = fabs(value) > 0x1p200 ? 0x1p200 : fabs(value);
  f64_bits binade = {.value = size};
  binade.bits &= UINT64_C(0x7ff) << 52;
  double place = binade.value * formats[dtype].epsilon;
  if (place < formats[dtype].tiniest) place = formats[dtype].tiniest;
  double rounded = (size + place * 0x1p52) - place * 0x1p52;
  return copysign(rounded > formats[dtype].largest ? INFINITY : rounded, value);
}

double igh_round(ig_dtype dtype, double value) {
  if (dtype == IG_F64) return value;
  return formats[dtype].epsilon > 0 ? round_narrow(dtype, value) : nearbyint(value);
}

/* These conversions choose between values and never branch, so that their loops are vectorised. */
static inline float from_f16(uint32_t bits) {
  const uint32_t size = bits & 0x7fff;
  const f32_bits subnormal = {.value = (float)(int32_t)size * 0x1p-24F};
  uint32_t wide = size < 0x400 ? subnormal.bits : (size << 13) + ((127 - 15) << 23);
  wide = size >= 0x7c00 ? 0x7f800000 : wide;
  wide |= bits >> 15 << 31;
  return (f32_bits){.bits = size > 0x7c00 ? 0x7fc00000 : wide}.value;
}

/* `value` is one that f16 holds. */
static inline uint16_t to_f16(float value) {
  const f32_bits size = {.value = fabsf(value)};
  const f32_bits half = {.value = 0.5F}; /* its last place is the least subnormal */
  const uint32_t subnormal = (f32_bits){.value = size.value + half.value}.bits - half.bits;
  uint32_t bits = size.value < 0x1p-14F ? subnormal : (size.bits >> 13) - ((127 - 15) << 10);
  bits = size.bits >= 0x7f800000 ? 0x7c00 : bits;
  bits = size.bits > 0x7f800000 ? 0x7e00 : bits;
  return (uint16_t)(bits | (f32_bits){.value = value}.bits >> 31 << 15);
}

static inline float from_bf16(uint32_t bits) { return (f32_bits){.bits = bits << 16}.value; }
static inline uint16_t to_bf16(float value) {
  return (uint16_t)((f32_bits){.value = value}.bits >> 16);
}

double igh_load(ig_dtype dtype, const void *array, int64_t index) {
  switch (dtype) {
    case IG_F32:
      return ((const float *)array)[index];
    case IG_F16:
      return from_f16(((const uint16_t *)array)[index]);
    case IG_BF16:
      return from_bf16(((const uint16_t *)array)[index]);
    case IG_F64:
      return ((const double *)array)[index];
    case IG_I32:
      return ((const int32_t *)array)[index];
    case IG_I64:
      return (double)((const int64_t *)array)[index];
    case IG_U8:
      return ((const uint8_t *)array)[index];
  }
  return NAN;
}

void igh_store(ig_dtype dtype, void *array, int64_t index, double value) {
  value = igh_round(dtype, value);
  switch (dtype) {
    case IG_F32:
      ((float *)array)[index] = (float)value;
      break;
    case IG_F16:
      ((uint16_t *)array)[index] = to_f16((float)value);
      break;
    case IG_BF16:
      ((uint16_t *)array)[index] = to_bf16((float)value);
      break;
    case IG_F64:
      ((double *)array)[index] = value;
      break;
    case IG_I32:
      ((int32_t *)array)[index] = (int32_t)value;
      break;
    case IG_I64:
      ((int64_t *)array)[index] = (int64_t)value;
      break;
    case IG_U8:
      ((uint8_t *)array)[index] = (uint8_t)value;
      break;
  }
}

IGH_WIDEST_VECTORS void igh_round_many(ig_dtype dtype, int64_t count, const double *values,
                                       double *rounded) {
  if (dtype == IG_F32 || dtype == IG_F16 || dtype == IG_BF16) {
    for (int64_t i = 0; i < count; i++) rounded[i] = round_narrow(dtype, values[i]);
  } else {
    for (int64_t i = 0; i < count; i++) rounded[i] = igh_round(dtype, values[i]);
  }
}

IGH_WIDEST_VECTORS void igh_load_many(ig_dtype dtype, const void *array, int64_t first,
                                      int64_t count, double *values) {
  const float *singles = array;
  const uint16_t *halves = array;
  if (dtype == IG_F32) {
    for (int64_t i = 0; i < count; i++) values[i] = singles[first + i];
  } else if (dtype == IG_F16) {
    for (int64_t i = 0; i < count; i++) values[i] = from_f16(halves[first + i]);
  } else if (dtype == IG_BF16) {
    for (int64_t i = 0; i < count; i++) values[i] = from_bf16(halves[first + i]);
  } else {
    for (int64_t i = 0; i < count; i++) values[i] = igh_load(dtype, array, first + i);
  }
}

IGH_WIDEST_VECTORS void igh_store_many(ig_dtype dtype, void *array, int64_t first, int64_t count,
                                       const double *values) {
  float *singles = array;
  uint16_t *halves = array;
  if (dtype == IG_F32) {
    for (int64_t i = 0; i < count; i++) singles[first + i] = (float)values[i];
  } else if (dtype == IG_F16) {
    for (int64_t i = 0; i < count; i++) {
      halves[first + i] = to_f16((float)round_narrow(IG_F16, values[i]));
    }
  } else if (dtype == IG_BF16) {
    for (int64_t i = 0; i < count; i++) {
      halves[first + i] = to_bf16((float)round_narrow(IG_BF16, values[i]));
    }
  } else {
    for (int64_t i = 0; i < count; i++) igh_store(dtype, array, first + i, values[i]);
  }
}
