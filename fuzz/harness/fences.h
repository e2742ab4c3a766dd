/* Device memory that lies against unmapped pages, so that a stray access faults. */
#ifndef IGH_FENCES_H
#define IGH_FENCES_H

#include "support/memory.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct igh_region igh_region; /* region.h */

typedef struct {
  size_t page_bytes;
  char *(*map)(const igh_region *region); /* gives its base */
  void (*unmap)(const igh_region *region);
  void (*set_access)(const void *address, size_t bytes, bool allowed); /* NULL without ASan */
} igh_fences;

/* From now on the device's tensors and workspaces lie against unmapped pages. On a GPU that needs
 * one thread and the default stream, and a sync between a call and any copy or fill. */
void igh_fence_device(void);
/* All zeros if the backend's memory is plain. */
const igh_fences *igh_fences_of(ig_backend backend);

/* Defined by fenced_cuda.c or fenced_host.c, whichever the build chose. It may replace those of
 * the memory's operations that must know of the fences. */
igh_fences igh_add_fences(igh_memory *memory);

#ifdef __cplusplus
}
#endif
#endif
