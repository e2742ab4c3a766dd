/* Fenced memory for the simulator: unmapped pages, and to the byte under AddressSanitizer. */
#include <errno.h>
#include <sanitizer/asan_interface.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz/harness/region.h"

#ifndef __has_feature
#define __has_feature(name) 0 /* NOLINT(bugprone-reserved-identifier): GCC 12 lacks it */
#endif

/* Unmapped on each side: far enough for a whole tile of rows that do not exist. */
enum { MOAT_BYTES = 16 << 20 };

static size_t reserved_bytes(const igh_region *region) {
  return (size_t)region->pieces * region->pitch + region->mapped + (size_t)2 * MOAT_BYTES;
}

static char *map(const igh_region *region) {
  char *reserved = mmap(NULL, reserved_bytes(region), PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved == MAP_FAILED) igh_die("mmap", strerror(errno));
  for (int64_t piece = 0; piece < region->pieces; piece++) {
    char *first = reserved + MOAT_BYTES + (size_t)piece * region->pitch;
    if (mprotect(first, region->mapped, PROT_READ | PROT_WRITE)) {
      igh_die("mprotect", strerror(errno));
    }
  }
  return reserved + MOAT_BYTES;
}

static void unmap(const igh_region *region) {
  if (munmap(region->base - MOAT_BYTES, reserved_bytes(region))) igh_die("munmap", strerror(errno));
}

#if __has_feature(address_sanitizer) || defined(__SANITIZE_ADDRESS__)
static void set_access(const void *address, size_t bytes, bool allowed) {
  if (allowed) ASAN_UNPOISON_MEMORY_REGION(address, bytes);
  if (!allowed) ASAN_POISON_MEMORY_REGION(address, bytes);
}
#else
static void (*const set_access)(const void *address, size_t bytes, bool allowed) = NULL;
#endif

igh_fences igh_add_fences(igh_memory *memory) {
  (void)memory;
  return (igh_fences){(size_t)sysconf(_SC_PAGESIZE), map, unmap, set_access};
}
