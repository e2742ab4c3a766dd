#include "fuzz/harness/region.h"

#include <stdlib.h>

enum { VECTOR_BYTES = 16 };

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static void place_against_page(igh_region *region, size_t page) {
  region->mapped = ((region->misalign + region->bytes) / page + 1) * page;
  size_t spare = region->mapped - region->misalign - region->bytes;
  region->start = region->misalign + (region->flush_start ? 0 : spare - spare % VECTOR_BYTES);
}

void igh_region_open(ig_backend backend, igh_region *region) {
  const igh_memory *memory = region->memory = igh_memory_of(backend);
  region->fences = igh_fences_of(backend);
  if (region->pieces <= 1) region->pieces = 1, region->pitch = 0;
  if (region->fences->map) {
    place_against_page(region, region->fences->page_bytes);
  } else {
    region->start = IGH_GUARD_BYTES + region->misalign;
    region->mapped = region->start + region->bytes + IGH_GUARD_BYTES;
  }
  if (region->pieces > 1 && (region->pitch < region->mapped || region->pitch % IGH_PITCH_UNIT)) {
    igh_die("region", "the pitch must hold a piece and be a multiple of IGH_PITCH_UNIT");
  }
  region->before = least(region->start, IGH_GUARD_BYTES);
  region->after = least(region->mapped - region->start - region->bytes, IGH_GUARD_BYTES);
  region->base = region->fences->map
                     ? region->fences->map(region)
                     : memory->alloc((size_t)(region->pieces - 1) * region->pitch + region->mapped);
}

static void set_access(const igh_region *region, bool allowed) {
  if (!region->fences->set_access) return;
  for (int64_t piece = 0; piece < region->pieces; piece++) {
    region->fences->set_access(region->base + (size_t)piece * region->pitch, region->mapped,
                               allowed);
  }
}

void igh_region_forbid(const igh_region *region) { set_access(region, false); }

void igh_region_allow(const igh_region *region, const void *address, size_t bytes) {
  if (region->fences->set_access) region->fences->set_access(address, bytes, true);
}

void igh_region_close(igh_region *region) {
  if (!region->base) return;
  set_access(region, true);
  if (region->fences->unmap) {
    region->fences->unmap(region);
  } else {
    region->memory->free(region->base);
  }
  *region = (igh_region){0};
}

size_t igh_region_image_offset(const igh_region *region, const void *address) {
  size_t offset = (size_t)((const char *)address - igh_region_window(region, 0));
  if (!region->pitch) return offset;
  return offset / region->pitch * igh_region_window_bytes(region) + offset % region->pitch;
}

void igh_region_fill(const igh_region *region, int byte) {
  set_access(region, true);
  for (int64_t piece = 0; piece < region->pieces; piece++) {
    region->memory->fill(igh_region_window(region, piece), byte, igh_region_window_bytes(region));
  }
}

void igh_region_upload(const igh_region *region, const char *image) {
  size_t window = igh_region_window_bytes(region);
  set_access(region, true);
  for (int64_t piece = 0; piece < region->pieces; piece++) {
    region->memory->upload(igh_region_window(region, piece), image + (size_t)piece * window,
                           window);
  }
}

char *igh_region_download(const igh_region *region) {
  size_t window = igh_region_window_bytes(region);
  char *image = igh_malloc(region->pieces, window);
  set_access(region, true);
  for (int64_t piece = 0; piece < region->pieces; piece++) {
    region->memory->download(image + (size_t)piece * window, igh_region_window(region, piece),
                             window);
  }
  return image;
}

bool igh_region_margins_hold(const igh_region *region, int byte) {
  unsigned char margins[2 * IGH_GUARD_BYTES];
  set_access(region, true);
  for (int64_t piece = 0; piece < region->pieces; piece++) {
    const char *window = igh_region_window(region, piece);
    region->memory->download(margins, window, region->before);
    region->memory->download(margins + region->before, window + region->before + region->bytes,
                             region->after);
    for (size_t i = 0; i < region->before + region->after; i++) {
      if (margins[i] != byte) return false;
    }
  }
  return true;
}
