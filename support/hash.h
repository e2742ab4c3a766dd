/* 64-bit FNV-1a. Checkpoints store its values, so it can never change. */
#ifndef IGH_HASH_H
#define IGH_HASH_H

#include <stddef.h>
#include <stdint.h>

#define IGH_HASH_START UINT64_C(0xcbf29ce484222325)

/* Continues `hash` over the bytes. */
static inline uint64_t igh_hash(uint64_t hash, const void *bytes, size_t count) {
  for (size_t i = 0; i < count; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001b3;
  return hash;
}

#endif
