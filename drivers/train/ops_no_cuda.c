/* Stands in for the CUDA ops in a build without the toolkit. */
#include "message.h"
#include "ops.h"

static const char reason[] = "this build has no CUDA";

const char *train_gpu_name(const char **why_not) {
  *why_not = reason;
  return NULL;
}

const train_ops *train_cuda_ops(void) { train_fail("%s", reason); }
