/* A workspace of exactly the size asked for, between guards, with chosen rubbish in it. */
#ifndef IGH_WORKSPACE_H
#define IGH_WORKSPACE_H

#include "fuzz/harness/region.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  IGH_DIRT_ONES = 0,
  IGH_DIRT_ZEROS,
  IGH_DIRT_RANDOM,
  IGH_DIRT_COUNTS, /* aligned 32-bit words from 0 to 3, like an earlier call's counters */
  IGH_DIRT_KINDS
} igh_dirt;

typedef struct {
  igh_region region;
  char *data;
  size_t bytes;
} igh_workspace;

/* `data` is `misalign` bytes past an aligned address. In fenced memory, its start is the end next
 * to an unmapped page if misalign & 2. */
igh_workspace igh_workspace_new(ig_backend backend, size_t bytes, size_t misalign);
void igh_workspace_free(igh_workspace *workspace);
void igh_workspace_soil(const igh_workspace *workspace, igh_dirt dirt, uint64_t seed);
/* Whether the guards are as they were; sync first. */
bool igh_workspace_is_intact(const igh_workspace *workspace);

#ifdef __cplusplus
}
#endif
#endif
