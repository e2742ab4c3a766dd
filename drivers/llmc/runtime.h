/* What the shim needs in any precision: its workspace, and a way to fail. */
#ifndef ISOGRAD_LLMC_RUNTIME_H
#define ISOGRAD_LLMC_RUNTIME_H

#include <cuda_runtime_api.h>

#include "isograd.h"

namespace isograd_llmc {

/* `caller` is the function that llm.c called. */
__attribute__((noreturn, format(printf, 2, 3))) void fail(const char *caller, const char *format,
                                                          ...);
void require(const char *caller, ig_status status);

/* Points the context at workspace_bytes of device memory, which lasts until the next call. */
void lend_workspace(const char *caller, ig_context *context);
/* An i32 in device memory that is 0 for whatever follows on the stream. */
const void *device_zero(const char *caller, cudaStream_t stream);

}  // namespace isograd_llmc

#endif
