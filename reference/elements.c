#include "reference/elements.h"

#include <math.h>

enum { F16_FRACTION_BITS = 10, BF16_FRACTION_BITS = 7, F64_FRACTION_BITS = 52, F64_BIAS = 1023 };

typedef union {
  uint32_t bits;
  float value;
} f32_bits;

typedef union {
  uint64_t bits;
  double value;
} f64_bits;

static double widen_bf16(uint16_t bits) { return (f32_bits){.bits = (uint32_t)bits << 16}.value; }

static double widen_f16(uint16_t bits) {
  const uint32_t size = bits & 0x7fffU;
  f32_bits wide = {.bits = (size << 13) + ((127U - 15U) << 23)};
  if (size < 0x0400) wide.value = (float)size * 0x1p-24F;
  if (size >= 0x7c00) wide.bits |= 0x7f800000U;
  wide.bits |= (bits & 0x8000U) << 16;
  return wide.value;
}

/* To a 16-bit format. Going through f32 would round twice. */
static uint16_t narrow(double value, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const uint64_t infinity = (uint64_t)(2 * bias + 1) << fraction_bits;
  if (isnan(value)) return (uint16_t)(infinity | 1U << (fraction_bits - 1));

  const uint64_t bits = (f64_bits){.value = value}.bits;
  const uint64_t sign = bits >> 63 << 15;
  const uint64_t leading_one = UINT64_C(1) << F64_FRACTION_BITS;
  const uint64_t significand = bits % leading_one + leading_one;
  const int exponent = (int)(bits << 1 >> (F64_FRACTION_BITS + 1)) - F64_BIAS;
  const int binade = exponent > 1 - bias ? exponent : 1 - bias;
  const int lost_bits = F64_FRACTION_BITS - fraction_bits + binade - exponent;
  if (lost_bits > F64_FRACTION_BITS + 1) return (uint16_t)sign;

  const uint64_t nudge = (UINT64_C(1) << (lost_bits - 1)) - 1 + (significand >> lost_bits & 1);
  /* The leading one, and any carry, land in the exponent. */
  const uint64_t size =
      ((uint64_t)(binade + bias - 1) << fraction_bits) + ((significand + nudge) >> lost_bits);
  return (uint16_t)(sign | (size < infinity ? size : infinity));
}

static int64_t last_stride(const ig_tensor *tensor) { return tensor->strides[tensor->ndim - 1]; }

void ig_ref_load(const ig_tensor *tensor, ig_ref_index at, int64_t count, double *values) {
  const int64_t first = ig_ref_offset(tensor, at);
  const int64_t step = last_stride(tensor);
  const uint16_t *halves = tensor->data;
  const float *floats = tensor->data;
  const double *doubles = tensor->data;
  switch (tensor->dtype) {
    case IG_F16:
      for (int64_t i = 0; i < count; i++) values[i] = widen_f16(halves[first + i * step]);
      break;
    case IG_BF16:
      for (int64_t i = 0; i < count; i++) values[i] = widen_bf16(halves[first + i * step]);
      break;
    case IG_F32:
      for (int64_t i = 0; i < count; i++) values[i] = floats[first + i * step];
      break;
    case IG_F64:
      for (int64_t i = 0; i < count; i++) values[i] = doubles[first + i * step];
      break;
    case IG_I32:
    case IG_I64:
    case IG_U8:
      break; /* The checks let no integers in here. */
  }
}

static inline void put(const ig_tensor *tensor, int64_t offset, double value) {
  switch (tensor->dtype) {
    case IG_F16:
      ((uint16_t *)tensor->data)[offset] = narrow(value, F16_FRACTION_BITS);
      break;
    case IG_BF16:
      ((uint16_t *)tensor->data)[offset] = narrow(value, BF16_FRACTION_BITS);
      break;
    case IG_F32:
      ((float *)tensor->data)[offset] = (float)value;
      break;
    case IG_F64:
      ((double *)tensor->data)[offset] = value;
      break;
    case IG_I32:
    case IG_I64:
    case IG_U8:
      break; /* The checks let no integers in here. */
  }
}

void ig_ref_store(const ig_tensor *tensor, ig_ref_index at, int64_t count, const double *values) {
  if (!ig_present(tensor)) return;
  const int64_t first = ig_ref_offset(tensor, at);
  for (int64_t i = 0; i < count; i++) put(tensor, first + i * last_stride(tensor), values[i]);
}

void ig_ref_add(const ig_tensor *tensor, ig_ref_index at, int64_t count, const double *values) {
  if (!ig_present(tensor)) return;
  for (int64_t i = 0; i < count; i++, at.axis[tensor->ndim - 1]++) {
    put(tensor, ig_ref_offset(tensor, at), ig_ref_get(tensor, at, 0) + values[i]);
  }
}

void ig_ref_fill(const ig_tensor *tensor, ig_ref_index at, int64_t count, double value) {
  if (!ig_present(tensor)) return;
  const int64_t first = ig_ref_offset(tensor, at);
  for (int64_t i = 0; i < count; i++) put(tensor, first + i * last_stride(tensor), value);
}
