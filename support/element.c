#include "support/element.h"

#include <float.h>
#include <math.h>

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
static double round_narrow(ig_dtype dtype, double value) {
  if (!(fabs(value) < 0x1p200)) return value * INFINITY;
  f64_bits binade = {.value = value};
  binade.bits &= UINT64_C(0x7ff) << 52;
  double place = binade.value * formats[dtype].epsilon;
  if (place < formats[dtype].tiniest) place = formats[dtype].tiniest;
  double rounded = (fabs(value) + place * 0x1p52) - place * 0x1p52;
  return copysign(rounded > formats[dtype].largest ? INFINITY : rounded, value);
}

double igh_round(ig_dtype dtype, double value) {
  if (dtype == IG_F64) return value;
  return formats[dtype].epsilon > 0 ? round_narrow(dtype, value) : nearbyint(value);
}

static double from_f16(uint16_t bits) {
  int exponent = bits >> 10 & 31;
  int fraction = bits & 1023;
  double size = fraction * 0x1p-24;
  if (exponent) size = (fraction + 1024) * 0x1p-25 * (double)(UINT32_C(1) << exponent);
  if (exponent == 31) size = fraction ? NAN : INFINITY;
  return size * (1 - 2 * (bits >> 15));
}

/* `value` is one that f16 holds. */
static uint16_t to_f16(float value) {
  f32_bits size = {.value = fabsf(value)};
  uint32_t sign = signbit(value) ? 0x8000 : 0;
  if (!isfinite(value)) return (uint16_t)(sign | (isnan(value) ? 0x7e00 : 0x7c00));
  if (size.value < 0x1p-14F) return (uint16_t)(sign | (uint32_t)(size.value * 0x1p24F));
  return (uint16_t)(sign | ((size.bits >> 13) - ((127 - 15) << 10)));
}

double igh_load(ig_dtype dtype, const void *array, int64_t index) {
  switch (dtype) {
    case IG_F32:
      return ((const float *)array)[index];
    case IG_F16:
      return from_f16(((const uint16_t *)array)[index]);
    case IG_BF16:
      return (f32_bits){.bits = (uint32_t)((const uint16_t *)array)[index] << 16}.value;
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
      ((uint16_t *)array)[index] = (uint16_t)((f32_bits){.value = (float)value}.bits >> 16);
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
