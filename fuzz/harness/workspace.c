#include "fuzz/harness/workspace.h"

#include <stdlib.h>

#include "support/random.h"

/* Unlike any dirt that a kernel could copy there. */
enum { GUARD = 0xa5 };

static void fence(const igh_workspace *workspace) {
  igh_region_forbid(&workspace->region);
  igh_region_allow(&workspace->region, workspace->data, workspace->bytes);
}

igh_workspace igh_workspace_new(ig_backend backend, size_t bytes, size_t misalign) {
  igh_region region = {.bytes = bytes, .misalign = misalign, .flush_start = misalign & 2U};
  igh_region_open(backend, &region);
  igh_workspace workspace = {.region = region, .data = igh_region_data(&region), .bytes = bytes};
  region.memory->fill(workspace.data - region.before, GUARD, region.before);
  region.memory->fill(workspace.data + bytes, GUARD, region.after);
  fence(&workspace);
  return workspace;
}

void igh_workspace_free(igh_workspace *workspace) {
  igh_region_close(&workspace->region);
  *workspace = (igh_workspace){0};
}

void igh_workspace_soil(const igh_workspace *workspace, igh_dirt dirt, uint64_t seed) {
  if (!workspace->bytes) return;
  if (dirt == IGH_DIRT_ONES || dirt == IGH_DIRT_ZEROS) {
    workspace->region.memory->fill(workspace->data, dirt == IGH_DIRT_ONES ? 0xff : 0,
                                   workspace->bytes);
    return;
  }
  int64_t count = (int64_t)(workspace->bytes / sizeof(uint64_t)) + 2;
  uint64_t *words = igh_calloc(count, sizeof *words);
  igh_random random = {seed};
  uint64_t mask = dirt == IGH_DIRT_COUNTS ? UINT64_C(0x300000003) : UINT64_MAX;
  for (int64_t i = 0; i < count; i++) words[i] = igh_random_bits(&random) & mask;
  const char *first = (char *)words + (uintptr_t)workspace->data % sizeof *words;
  workspace->region.memory->upload(workspace->data, first, workspace->bytes);
  free(words);
}

bool igh_workspace_is_intact(const igh_workspace *workspace) {
  if (!workspace->data) return true;
  bool intact = igh_region_margins_hold(&workspace->region, GUARD);
  fence(workspace);
  return intact;
}
