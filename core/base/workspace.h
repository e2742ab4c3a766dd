/* Lays buffers out in the caller's workspace, which may have any alignment. */
#ifndef IG_CORE_BASE_WORKSPACE_H
#define IG_CORE_BASE_WORKSPACE_H

#include "isograd.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { IG_WORKSPACE_ALIGNMENT = 256 };

/* Start from {0}. */
typedef struct {
  size_t bytes;
  bool overflowed;
} ig_workspace;

/* Adds an aligned buffer of count * each bytes and returns its offset from the base. */
size_t ig_workspace_add(ig_workspace *layout, uint64_t count, uint64_t each);

/* Whether the context's workspace is large enough. */
bool ig_workspace_fits(const ig_workspace *layout, const ig_context *context);

/* With a non-NULL `query`, stores the size that a caller must give. Otherwise checks the context's
 * workspace against that size and sets `base`. */
ig_status ig_workspace_claim(const ig_workspace *layout, const ig_context *context, size_t *query,
                             char **base);

#ifdef __cplusplus
}
#endif
#endif
