/* Stochastic rounding to bf16, for C, C++ and device code alike. docs/scatter.md defines it. */
#ifndef IG_CORE_BASE_STOCHASTIC_H
#define IG_CORE_BASE_STOCHASTIC_H

#include "core/base/philox.h"
#include "isograd.h"

enum { IG_ROUNDING_COLUMNS = 8 };

/* No dropout mask has this sequence or head, so both may use one seed and offset. */
IG_PHILOX_FUNCTION ig_dropout_stream ig_rounding_stream_of(const ig_rows *rows) {
  uint64_t seed = rows->seed;
  uint64_t offset = rows->offset;
  if (rows->rng.ndim != 0) {
    seed += ((const uint64_t *)rows->rng.data)[0];
    offset += ((const uint64_t *)rows->rng.data)[rows->rng.strides[0]];
  }
  return ig_dropout_stream_of(seed, offset, UINT32_MAX, UINT32_MAX);
}

/* The draws of the eight columns that hold `column`. */
IG_PHILOX_FUNCTION uint4 ig_rounding_draws(ig_dropout_stream stream, uint64_t row,
                                           uint64_t column) {
  const uint64_t run = column / IG_ROUNDING_COLUMNS;
  const uint4 counter = {(uint32_t)row, (uint32_t)run, stream.counter[0] + (uint32_t)(row >> 32),
                         stream.counter[1] + (uint32_t)(run >> 32)};
  const uint2 key = {stream.key[0], stream.key[1]};
  return curand_Philox4x32_10(counter, key);
}

/* From the bits of an f32 to those of an f32 that bf16 holds. A carry must not end a NaN. */
IG_PHILOX_FUNCTION uint32_t ig_round_by_draw(uint32_t bits, uint4 draws, uint32_t column) {
  const uint32_t first_four = (column & 2) != 0 ? draws.y : draws.x;
  const uint32_t last_four = (column & 2) != 0 ? draws.w : draws.z;
  const uint32_t word = (column & 4) != 0 ? last_four : first_four;
  const uint32_t draw = (column & 1) != 0 ? word >> 16 : word & 0xffffU;
  return (bits & 0x7fffffffU) > 0x7f800000U ? bits : (bits + draw) & 0xffff0000U;
}

#endif
