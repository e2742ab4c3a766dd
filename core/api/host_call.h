/* For the calls that make masks in host memory. They have no context, and read their tensors. */
#ifndef IG_CORE_API_HOST_CALL_H
#define IG_CORE_API_HOST_CALL_H

#include "core/api/check.h"
#include "core/base/report.h"

static inline ig_status ig_check_host_call(ig_call *call) {
  const ig_context host = {.size = sizeof host, .backend = IG_CPU};
  return ig_check_context(call, IG_CALL_WITHOUT_WORKSPACE, &host);
}

/* Checks a copy of `given`. */
static inline ig_status ig_check_host_tensor(ig_call *call, const ig_tensor *given,
                                             const ig_tensor_rule *rule, ig_tensor *copy) {
  if (given == NULL && !rule->optional) {
    return ig_fail(IG_INVALID_ARGUMENT, "%s is NULL; expected a tensor", rule->name);
  }
  *copy = given != NULL ? *given : (ig_tensor){0};
  return ig_check_tensor(call, copy, rule);
}

/* The element at an offset in an i32 or i64 tensor. */
static inline int64_t ig_host_index(const ig_tensor *tensor, int64_t offset) {
  return tensor->dtype == IG_I64 ? ((const int64_t *)tensor->data)[offset]
                                 : ((const int32_t *)tensor->data)[offset];
}

#endif
