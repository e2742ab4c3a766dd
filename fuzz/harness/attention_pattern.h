/* Key ranges and block masks with a structure, so that whole tiles are hidden and shown. */
#ifndef IGH_ATTENTION_PATTERN_H
#define IGH_ATTENTION_PATTERN_H

#include "fuzz/harness/attention.h"

/* Both set the mirror by the case's pattern. */
void igh_fill_key_ranges(const igh_attention *run, igh_tensor *ranges);
void igh_fill_patterned_blocks(const igh_attention *run, igh_tensor *mask);

/* The bounds of a sequence's key in the mirror. */
int32_t *igh_key_bounds(const igh_attention *run, int64_t sequence, int64_t head, int64_t j);
bool igh_bounds_hold(const int32_t *bounds, int64_t count, int64_t i);

#endif
