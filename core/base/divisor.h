#ifndef IG_CORE_BASE_DIVISOR_H
#define IG_CORE_BASE_DIVISOR_H

#include <stdint.h>

/* The greatest. */
static inline uint64_t ig_common_divisor(uint64_t one, uint64_t other) {
  while (other != 0) {
    const uint64_t rest = one % other;
    one = other;
    other = rest;
  }
  return one;
}

#endif
