#include "tests/llmc/support.h"

igt_loop igt_start(ig_dtype dtype) {
  if (!igh_has_device()) cr_skip_test("IG_CUDA has no device here");
  const igt_shim *shims[] = {
      [IG_BF16] = &igt_shim_BF16, [IG_F16] = &igt_shim_FP16, [IG_F32] = &igt_shim_FP32};
  shims[dtype]->create();
  return (igt_loop){shims[dtype], dtype, igh_memory_of(IG_CUDA)->stream_new()};
}

/* In llm.c's order: the stream goes first. */
void igt_finish(const igt_loop *loop) {
  igh_memory_of(IG_CUDA)->stream_free(loop->stream);
  loop->shim->destroy();
}

void igt_wait(void) {
  const char *error = igh_memory_of(IG_CUDA)->sync();
  cr_assert_null(error, "%s", error);
}
