#include "tests/curand/draws.h"

#include <cmath>

/* This makes the device API's functions the host's. */
#define QUALIFIERS static inline
#include <curand_kernel.h>

namespace {

uint64_t join(uint64_t low, uint64_t high) { return low | high << 32; }

/* A Philox counter is a position, in blocks of four numbers, and then a subsequence. */
uint4 block_of(uint64_t seed, uint64_t subsequence, uint64_t block) {
  curandStatePhilox4_32_10_t state;
  curand_init(seed, subsequence, block, &state);
  for (int i = 1; i < 4; i++) skipahead(block, &state); /* 4 * block may not fit 64 bits */
  return curand4(&state);
}

}  // namespace

bool igt_curand_keeps(const ig_attention *options, int64_t sequence, int64_t head, int64_t i,
                      int64_t j) {
  const uint4 w =
      block_of(options->seed, join(options->batch_start + sequence, options->head_start + head),
               options->offset);
  const int64_t q = options->q_start + i;
  const int64_t k = options->k_start + j;
  const uint4 r = block_of(join(w.x, w.y), join(w.z, w.w), join(q & ~1, k & ~9));
  const uint32_t words[] = {r.x, r.y, r.z, r.w};
  const uint32_t word = words[2 * (q & 1) + (k & 1)];
  const uint32_t draw = (k & 8) != 0 ? word >> 16 : word & 0xffff;
  return draw >= std::floor(options->dropout * 65536 + 0.5);
}

uint32_t igt_curand_rounding_draw(uint64_t seed, uint64_t offset, uint32_t row, uint32_t column) {
  const uint4 w = block_of(seed, UINT64_MAX, offset);
  const uint4 r = block_of(join(w.x, w.y), join(w.z, w.w), join(row, column / 8));
  const uint32_t words[] = {r.x, r.y, r.z, r.w};
  return words[column / 2 % 4] >> (column % 2 * 16) & 0xffff;
}
