/* The dropout mask of docs/semantics.md, from cuRAND's curand_init and curand4 alone. */
#ifndef IGT_CURAND_KEEPS_H
#define IGT_CURAND_KEEPS_H

#include "isograd.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `options` has no rng tensor. The indices are the call's own, without its starts. */
bool igt_curand_keeps(const ig_attention *options, int64_t sequence, int64_t head, int64_t i,
                      int64_t j);

#ifdef __cplusplus
}
#endif
#endif
