/* The dropout mask, for C, C++ and device code alike. docs/semantics.md defines it. */
#ifndef IG_CORE_BASE_PHILOX_H
#define IG_CORE_BASE_PHILOX_H

#include <stdbool.h>
#include <stdint.h>
#include <vector_types.h>

#ifdef __CUDACC__
#define IG_PHILOX_FUNCTION static __host__ __device__ __forceinline__
#else
#define IG_PHILOX_FUNCTION static inline
#endif

/* cuRAND overloads one function that is not used here. C needs a name for each overload. */
#ifndef __cplusplus
#define IG_PHILOX_JOIN(name, line) name##line
#define IG_PHILOX_NAME_BY_LINE(line) IG_PHILOX_JOIN(ig_philox_overload_, line)
#define Philox_State_Incr IG_PHILOX_NAME_BY_LINE(__LINE__)
#endif
#pragma push_macro("QUALIFIERS")
#undef QUALIFIERS
#define QUALIFIERS IG_PHILOX_FUNCTION
#include <curand_philox4x32_x.h>
#pragma pop_macro("QUALIFIERS")
#undef Philox_State_Incr

/* What all the scores of one head of one sequence share. */
typedef struct {
  uint32_t key[2];
  uint32_t counter[2];
} ig_dropout_stream;

/* The draws of eight scores: queries q and q ^ 1, by keys k, k ^ 1, k ^ 8 and k ^ 9. */
typedef struct {
  uint32_t word[4];
} ig_dropout_patch;

/* A score is dropped if its draw is below this, which is at most 65536. Halves round up. */
IG_PHILOX_FUNCTION uint32_t ig_dropout_threshold(double dropout) {
  return ((uint32_t)(dropout * 131072.0) + 1) / 2;
}

/* Here and below, indices are global: they include the call's starts. */
IG_PHILOX_FUNCTION ig_dropout_stream ig_dropout_stream_of(uint64_t seed, uint64_t offset,
                                                          uint32_t batch, uint32_t head) {
  const uint4 counter = {(uint32_t)offset, (uint32_t)(offset >> 32), batch, head};
  const uint2 key = {(uint32_t)seed, (uint32_t)(seed >> 32)};
  const uint4 words = curand_Philox4x32_10(counter, key);
  const ig_dropout_stream stream = {{words.x, words.y}, {words.z, words.w}};
  return stream;
}

IG_PHILOX_FUNCTION ig_dropout_patch ig_dropout_patch_of(ig_dropout_stream stream, uint32_t q,
                                                        uint32_t k) {
  const uint4 counter = {q & ~1U, k & ~9U, stream.counter[0], stream.counter[1]};
  const uint2 key = {stream.key[0], stream.key[1]};
  const uint4 words = curand_Philox4x32_10(counter, key);
  const ig_dropout_patch patch = {{words.x, words.y, words.z, words.w}};
  return patch;
}

/* Half (k >> 3) & 1 of word 2 * (q & 1) + (k & 1). Selecting keeps the patch in registers. */
IG_PHILOX_FUNCTION uint32_t ig_dropout_draw(ig_dropout_patch patch, uint32_t q, uint32_t k) {
  const uint32_t even_query = (k & 1) != 0 ? patch.word[1] : patch.word[0];
  const uint32_t odd_query = (k & 1) != 0 ? patch.word[3] : patch.word[2];
  const uint32_t word = (q & 1) != 0 ? odd_query : even_query;
  return (k & 8) != 0 ? word >> 16 : word & 0xffffU;
}

IG_PHILOX_FUNCTION bool ig_dropout_keeps(ig_dropout_stream stream, uint32_t threshold, uint32_t q,
                                         uint32_t k) {
  return ig_dropout_draw(ig_dropout_patch_of(stream, q, k), q, k) >= threshold;
}

#endif
