/* The PTX layer's arithmetic and conversions on the host. */
#ifndef IG_FUZZ_SIM_NUMBERS_H
#define IG_FUZZ_SIM_NUMBERS_H

#include <cfloat>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "core/device/types.cuh"

namespace ig::ptx {

template <typename To, typename From>
inline To with_bits_of(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

inline uint32_t float_bits(float value) { return with_bits_of<uint32_t>(value); }
inline float float_from_bits(uint32_t bits) { return with_bits_of<float>(bits); }
inline int count_ones(uint32_t bits) { return __builtin_popcount(bits); }
inline int count_leading_zeros(uint32_t bits) { return bits == 0 ? 32 : __builtin_clz(bits); }

inline float flushed(float x) { return std::fabs(x) < FLT_MIN ? std::copysign(0.0F, x) : x; }

inline float fma(float a, float b, float c) { return std::fma(a, b, c); }

/* As on the GPU, -0 is less than +0. */
inline float max(float a, float b) {
  if (a == b) return float_from_bits(float_bits(a) & float_bits(b));
  return a > b || std::isnan(b) ? a : b;
}

inline float min(float a, float b) { return -max(-a, -b); }
inline float exp2(float x) { return x < -126 ? 0 : std::exp2(x); }
inline float log2(float x) { return std::log2(flushed(x)); }
inline float reciprocal(float x) { return flushed(1 / flushed(x)); }
inline float tanh(float x) { return std::tanh(x); }

inline float to_float(float value) { return value; }
inline float to_float(Bf16 value) { return float_from_bits(uint32_t{value.bits} << 16); }

inline float to_float(F16 value) {
  const uint32_t size = value.bits & 0x7fffU;
  const uint32_t bias = size >= 0x7c00 ? 0x70000000 : 0x38000000;
  const float wide =
      size < 0x400 ? static_cast<float>(size) * 0x1p-24F : float_from_bits((size << 13) + bias);
  return value.bits == size ? wide : -wide;
}

/* Drops the low bits, to nearest even. */
inline uint32_t rounded_shift(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1U)) >> count;
}

inline uint32_t round_to_tf32(float value) { return rounded_shift(float_bits(value), 13) << 13; }

template <typename Element>
inline Element from_float(float value) {
  if constexpr (std::is_same_v<Element, float>) {
    return value;
  } else {
    if (std::isnan(value)) return {0x7fff};
    const float size = std::fabs(value);
    uint32_t bits = 0x7c00;
    if (IsBf16<Element>::value) {
      bits = rounded_shift(float_bits(size), 16);
    } else if (size < 0x1p-14F) {
      bits = float_bits(size + 0.5F) - float_bits(0.5F); /* the last place of 0.5 is 2^-24 */
    } else if (size < 0x1p16F) {
      bits = rounded_shift(float_bits(size) - 0x38000000, 13);
    }
    return {static_cast<uint16_t>(bits | float_bits(value) >> 31 << 15)};
  }
}

template <typename Element>
inline uint32_t pack(float low, float high) {
  return from_float<Element>(low).bits | uint32_t{from_float<Element>(high).bits} << 16;
}

}  // namespace ig::ptx
#endif
