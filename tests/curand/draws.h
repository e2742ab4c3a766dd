/* The random draws of docs/semantics.md and docs/scatter.md, from cuRAND's curand_init and curand4
 * alone. */
#ifndef IGT_CURAND_DRAWS_H
#define IGT_CURAND_DRAWS_H

#include "isograd.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `options` has no rng tensor. The indices are the call's own, without its starts. */
bool igt_curand_keeps(const ig_attention *options, int64_t sequence, int64_t head, int64_t i,
                      int64_t j);

/* What stochastic rounding adds to the low 16 bits of a table element. */
uint32_t igt_curand_rounding_draw(uint64_t seed, uint64_t offset, uint32_t row, uint32_t column);

#ifdef __cplusplus
}
#endif
#endif
