/* The device backend of a build without kernels. */
#include "core/base/backend.h"
#include "core/base/report.h"

ig_status ig_device_preload(void) {
  return ig_fail(IG_NO_DEVICE,
                 "context.backend asks for a GPU, and this build has no kernels; use IG_CPU");
}

// NOLINTBEGIN(readability-non-const-parameter): core/base/backend.h fixes the signatures
ig_status ig_device_forward(const ig_context *context, const ig_attention_problem *problem,
                            size_t *query) {
  (void)context, (void)problem, (void)query;
  return ig_device_preload();
}

ig_status ig_device_backward(const ig_context *context, const ig_attention_problem *problem,
                             size_t *query) {
  (void)context, (void)problem, (void)query;
  return ig_device_preload();
}

ig_status ig_device_gather(const ig_context *context, const ig_rows_problem *problem,
                           size_t *query) {
  (void)context, (void)problem, (void)query;
  return ig_device_preload();
}

ig_status ig_device_scatter_add(const ig_context *context, const ig_rows_problem *problem,
                                size_t *query) {
  (void)context, (void)problem, (void)query;
  return ig_device_preload();
}
// NOLINTEND(readability-non-const-parameter)

ig_status ig_device_dropout_mask(const ig_context *context, const ig_attention_problem *problem,
                                 const ig_tensor *keep) {
  (void)context, (void)problem, (void)keep;
  return ig_device_preload();
}

ig_status ig_device_merge(const ig_context *context, const ig_merge_problem *problem) {
  (void)context, (void)problem;
  return ig_device_preload();
}

ig_status ig_device_gather_dot(const ig_context *context, const ig_rows_problem *problem,
                               const ig_tensor *dots) {
  (void)context, (void)problem, (void)dots;
  return ig_device_preload();
}
