#include "fuzz/harness/workspace.h"

#include <stdlib.h>

#include "fuzz/harness/random.h"
#include "fuzz/harness/tensor.h"

/* Unlike any dirt that a kernel could copy there. */
enum { GUARD = 0xa5 };

igh_workspace igh_workspace_new(ig_backend backend, size_t bytes, size_t misalign) {
  igh_workspace workspace = {.memory = igh_memory_of(backend), .bytes = bytes};
  workspace.base = workspace.memory->alloc(misalign + bytes + (size_t)2 * IGH_GUARD_BYTES);
  workspace.data = workspace.base + misalign + IGH_GUARD_BYTES;
  workspace.memory->fill(workspace.data - IGH_GUARD_BYTES, GUARD, IGH_GUARD_BYTES);
  workspace.memory->fill(workspace.data + bytes, GUARD, IGH_GUARD_BYTES);
  return workspace;
}

void igh_workspace_free(igh_workspace *workspace) {
  if (workspace->base) workspace->memory->free(workspace->base);
  *workspace = (igh_workspace){0};
}

void igh_workspace_soil(const igh_workspace *workspace, igh_dirt dirt, uint64_t seed) {
  if (!workspace->bytes) return;
  if (dirt != IGH_DIRT_RANDOM) {
    workspace->memory->fill(workspace->data, dirt == IGH_DIRT_ONES ? 0xff : 0, workspace->bytes);
    return;
  }
  int64_t count = (int64_t)(workspace->bytes / sizeof(uint64_t)) + 1;
  uint64_t *words = igh_calloc(count, sizeof *words);
  igh_random random = {seed};
  for (int64_t i = 0; i < count; i++) words[i] = igh_random_bits(&random);
  workspace->memory->upload(workspace->data, words, workspace->bytes);
  free(words);
}

bool igh_workspace_is_intact(const igh_workspace *workspace) {
  if (!workspace->base) return true;
  unsigned char guards[2][IGH_GUARD_BYTES];
  workspace->memory->download(guards[0], workspace->data - IGH_GUARD_BYTES, IGH_GUARD_BYTES);
  workspace->memory->download(guards[1], workspace->data + workspace->bytes, IGH_GUARD_BYTES);
  for (int i = 0; i < IGH_GUARD_BYTES; i++) {
    if (guards[0][i] != GUARD || guards[1][i] != GUARD) return false;
  }
  return true;
}
