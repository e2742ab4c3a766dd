#include "core/base/workspace.h"

#include "core/base/report.h"

static const size_t largest_workspace = SIZE_MAX / 4;

size_t ig_workspace_add(ig_workspace *layout, uint64_t count, uint64_t each) {
  const size_t offset = layout->bytes;
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, each, &bytes) || bytes > largest_workspace ||
      offset > largest_workspace) {
    layout->overflowed = true;
    return 0;
  }
  layout->bytes += (bytes + IG_WORKSPACE_ALIGNMENT - 1) & ~(size_t)(IG_WORKSPACE_ALIGNMENT - 1);
  return offset;
}

static size_t needed_bytes(const ig_workspace *layout) {
  return layout->bytes == 0 ? 0 : layout->bytes + IG_WORKSPACE_ALIGNMENT - 1;
}

bool ig_workspace_fits(const ig_workspace *layout, const ig_context *context) {
  return needed_bytes(layout) <= (context->workspace != NULL ? context->workspace_bytes : 0);
}

ig_status ig_workspace_claim(const ig_workspace *layout, const ig_context *context, size_t *query,
                             char **base) {
  *base = NULL;
  if (layout->overflowed) {
    return ig_fail(IG_UNSUPPORTED, "workspace: these shapes need more than 2^62 bytes");
  }
  const size_t needed = needed_bytes(layout);
  if (query != NULL) {
    *query = needed;
    return IG_OK;
  }
  if (needed == 0) return IG_OK;
  if (context->workspace == NULL) {
    return ig_fail(IG_WORKSPACE_TOO_SMALL, "context.workspace is NULL; this call needs %zu bytes",
                   needed);
  }
  if (context->workspace_bytes < needed) {
    return ig_fail(IG_WORKSPACE_TOO_SMALL, "context.workspace_bytes is %zu; this call needs %zu",
                   context->workspace_bytes, needed);
  }
  *base = (char *)context->workspace + (-(uintptr_t)context->workspace % IG_WORKSPACE_ALIGNMENT);
  return IG_OK;
}
