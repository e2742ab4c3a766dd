/* The memory of one tensor or workspace: equal pieces a fixed distance apart, with margins.
 *
 * Plain memory has IGH_GUARD_BYTES of margin on each side. In fenced memory (igh_fence_device) one
 * end of each piece meets an unmapped page, and nothing is mapped between the pieces. */
#ifndef IGH_REGION_H
#define IGH_REGION_H

#include "fuzz/harness/fences.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { IGH_GUARD_BYTES = 1024, IGH_PITCH_UNIT = 2 << 20 };

struct igh_region {
  /* The caller sets these. */
  size_t bytes;     /* of a piece */
  size_t misalign;  /* bytes past an aligned address; flush with an end, it holds modulo 16 */
  int64_t pieces;   /* 0: one */
  size_t pitch;     /* from piece to piece: a multiple of IGH_PITCH_UNIT */
  bool flush_start; /* which end meets the unmapped page */

  const igh_memory *memory;
  const igh_fences *fences;
  char *base;           /* of the first piece's memory */
  size_t mapped;        /* bytes of each piece's memory */
  size_t start;         /* of a piece in its memory */
  size_t before, after; /* the margins */
};

void igh_region_open(ig_backend backend, igh_region *region);
void igh_region_close(igh_region *region);

static inline char *igh_region_data(const igh_region *region) {
  return region->base + region->start;
}
/* A window is a piece with its margins, and an image is the windows end to end on the host. */
static inline size_t igh_region_window_bytes(const igh_region *region) {
  return region->before + region->bytes + region->after;
}
static inline size_t igh_region_image_bytes(const igh_region *region) {
  return (size_t)region->pieces * igh_region_window_bytes(region);
}
static inline char *igh_region_window(const igh_region *region, int64_t piece) {
  return igh_region_data(region) - region->before + (size_t)piece * region->pitch;
}
/* Where an address within a window lies in the image. */
size_t igh_region_image_offset(const igh_region *region, const void *address);

void igh_region_fill(const igh_region *region, int byte);
void igh_region_upload(const igh_region *region, const char *image);
char *igh_region_download(const igh_region *region); /* an image, to be given to free() */
/* Whether every byte of the margins is `byte`. */
bool igh_region_margins_hold(const igh_region *region, int byte);

/* Where memory can, makes any access to the region a finding. The transfers above lift that. */
void igh_region_forbid(const igh_region *region);
void igh_region_allow(const igh_region *region, const void *address, size_t bytes);

#ifdef __cplusplus
}
#endif
#endif
