#ifndef TESTS_TRAIN_GPU_H
#define TESTS_TRAIN_GPU_H

#include <criterion/criterion.h>

#include "drivers/train/ops.h"

static inline void skip_without_gpu(void) {
  const char *why_not = NULL;
  if (!train_gpu_name(&why_not)) cr_skip_test("no GPU: %s", why_not);
}

#endif
