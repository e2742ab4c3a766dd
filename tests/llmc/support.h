#ifndef IGT_LLMC_SUPPORT_H
#define IGT_LLMC_SUPPORT_H

#include <criterion/criterion.h>

#include "fuzz/harness/tensor.h"
#include "tests/llmc/bridge.h"

/* A test's use of the shim, on a stream of its own. */
typedef struct {
  const igt_shim *shim;
  ig_dtype dtype;
  void *stream;
} igt_loop;

/* Skips the test where IG_CUDA cannot run. */
igt_loop igt_start(ig_dtype dtype);
void igt_finish(const igt_loop *loop);
void igt_wait(void);

#endif
