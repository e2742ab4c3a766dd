/* The public entry points: check the arguments, then hand them to a backend. */
#include "core/api/check.h"
#include "core/base/backend.h"
#include "core/base/report.h"

int ig_version(void) { return IG_VERSION; }

const char *ig_status_name(ig_status status) {
  switch (status) {
    case IG_OK:
      return "IG_OK";
    case IG_INVALID_ARGUMENT:
      return "IG_INVALID_ARGUMENT";
    case IG_UNSUPPORTED:
      return "IG_UNSUPPORTED";
    case IG_WORKSPACE_TOO_SMALL:
      return "IG_WORKSPACE_TOO_SMALL";
    case IG_NO_DEVICE:
      return "IG_NO_DEVICE";
    case IG_CUDA_ERROR:
      return "IG_CUDA_ERROR";
  }
  return "unknown status";
}

ig_status ig_preload(void) {
  ig_report_reset();
  return ig_device_preload();
}

static ig_status begin(ig_call *call, ig_call_kind kind, const ig_context *context) {
  ig_report_reset();
  return ig_check_context(call, kind, context);
}

static ig_status begin_query(ig_call *call, const ig_context *context, const size_t *bytes) {
  IG_TRY(begin(call, IG_CALL_QUERY, context));
  if (bytes != NULL) return IG_OK;
  return ig_fail(IG_INVALID_ARGUMENT, "bytes is NULL; expected a place for the workspace size");
}

static bool on_cpu(const ig_call *call) { return call->context.backend == IG_CPU; }

static ig_status forward(ig_call *call, const ig_attention *attention, size_t *query) {
  ig_attention_problem problem;
  IG_TRY(ig_check_forward(call, attention, &problem));
  IG_TRY(ig_check_overlaps(call));
  return (on_cpu(call) ? ig_reference_forward : ig_device_forward)(&call->context, &problem, query);
}

static ig_status backward(ig_call *call, const ig_attention *attention,
                          const ig_attention_grads *grads, size_t *query) {
  ig_attention_problem problem;
  IG_TRY(ig_check_backward(call, attention, grads, &problem));
  IG_TRY(ig_check_overlaps(call));
  ig_attention_pass *run = on_cpu(call) ? ig_reference_backward : ig_device_backward;
  if (query == NULL || !problem.sums_dv || problem.grads.dk.data != NULL) {
    return run(&call->context, &problem, query);
  }
  /* The real pointers may yet be apart. */
  size_t summed = 0;
  size_t apart = 0;
  IG_TRY(run(&call->context, &problem, &summed));
  problem.sums_dv = false;
  IG_TRY(run(&call->context, &problem, &apart));
  *query = apart > summed ? apart : summed;
  return IG_OK;
}

static ig_status gather(ig_call *call, const ig_rows *rows, size_t *query) {
  ig_rows_problem problem;
  IG_TRY(ig_check_gather(call, rows, &problem));
  IG_TRY(ig_check_overlaps(call));
  return (on_cpu(call) ? ig_reference_gather : ig_device_gather)(&call->context, &problem, query);
}

static ig_status scatter_add(ig_call *call, const ig_rows *rows, size_t *query) {
  ig_rows_problem problem;
  IG_TRY(ig_check_scatter_add(call, rows, &problem));
  IG_TRY(ig_check_overlaps(call));
  ig_rows_pass *run = on_cpu(call) ? ig_reference_scatter_add : ig_device_scatter_add;
  return run(&call->context, &problem, query);
}

ig_status ig_attention_forward_workspace(const ig_context *context, const ig_attention *attention,
                                         size_t *bytes) {
  ig_call call;
  IG_TRY(begin_query(&call, context, bytes));
  return forward(&call, attention, bytes);
}

ig_status ig_attention_forward(const ig_context *context, const ig_attention *attention) {
  ig_call call;
  IG_TRY(begin(&call, IG_CALL_WITH_WORKSPACE, context));
  return forward(&call, attention, NULL);
}

ig_status ig_attention_backward_workspace(const ig_context *context, const ig_attention *attention,
                                          const ig_attention_grads *grads, size_t *bytes) {
  ig_call call;
  IG_TRY(begin_query(&call, context, bytes));
  return backward(&call, attention, grads, bytes);
}

ig_status ig_attention_backward(const ig_context *context, const ig_attention *attention,
                                const ig_attention_grads *grads) {
  ig_call call;
  IG_TRY(begin(&call, IG_CALL_WITH_WORKSPACE, context));
  return backward(&call, attention, grads, NULL);
}

ig_status ig_attention_dropout_mask(const ig_context *context, const ig_attention *attention,
                                    const ig_tensor *keep) {
  ig_call call;
  ig_attention_problem problem;
  ig_tensor checked_keep;
  IG_TRY(begin(&call, IG_CALL_WITHOUT_WORKSPACE, context));
  IG_TRY(ig_check_dropout_mask(&call, attention, keep, &problem, &checked_keep));
  IG_TRY(ig_check_overlaps(&call));
  ig_mask_export *run = on_cpu(&call) ? ig_reference_dropout_mask : ig_device_dropout_mask;
  return run(&call.context, &problem, &checked_keep);
}

ig_status ig_attention_merge(const ig_context *context, const ig_merge *merge) {
  ig_call call;
  ig_merge_problem problem;
  IG_TRY(begin(&call, IG_CALL_WITHOUT_WORKSPACE, context));
  IG_TRY(ig_check_merge(&call, merge, &problem));
  IG_TRY(ig_check_overlaps(&call));
  return (on_cpu(&call) ? ig_reference_merge : ig_device_merge)(&call.context, &problem);
}

ig_status ig_gather_workspace(const ig_context *context, const ig_rows *rows, size_t *bytes) {
  ig_call call;
  IG_TRY(begin_query(&call, context, bytes));
  return gather(&call, rows, bytes);
}

ig_status ig_gather(const ig_context *context, const ig_rows *rows) {
  ig_call call;
  IG_TRY(begin(&call, IG_CALL_WITHOUT_WORKSPACE, context));
  return gather(&call, rows, NULL);
}

ig_status ig_gather_dot(const ig_context *context, const ig_rows *rows, const ig_tensor *dots) {
  ig_call call;
  ig_rows_problem problem;
  ig_tensor checked_dots;
  IG_TRY(begin(&call, IG_CALL_WITHOUT_WORKSPACE, context));
  IG_TRY(ig_check_gather_dot(&call, rows, dots, &problem, &checked_dots));
  IG_TRY(ig_check_overlaps(&call));
  ig_rows_dot *run = on_cpu(&call) ? ig_reference_gather_dot : ig_device_gather_dot;
  return run(&call.context, &problem, &checked_dots);
}

ig_status ig_scatter_add_workspace(const ig_context *context, const ig_rows *rows, size_t *bytes) {
  ig_call call;
  IG_TRY(begin_query(&call, context, bytes));
  return scatter_add(&call, rows, bytes);
}

ig_status ig_scatter_add(const ig_context *context, const ig_rows *rows) {
  ig_call call;
  IG_TRY(begin(&call, IG_CALL_WITH_WORKSPACE, context));
  return scatter_add(&call, rows, NULL);
}
