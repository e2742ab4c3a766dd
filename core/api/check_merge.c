/* Checks of ig_merge. */
#include <string.h>

#include "core/api/check.h"
#include "core/base/report.h"
#include "core/base/tensor.h"

/* Checks an input, unless it is the very tensor that was given, and then checked, as `output`. */
static ig_status check_input(ig_call *call, ig_tensor *input, const ig_tensor *given_output,
                             const ig_tensor *output, ig_tensor_rule rule, const char *name) {
  const size_t axis_bytes = (size_t)output->ndim * sizeof *output->shape;
  if (input->data == given_output->data && input->dtype == given_output->dtype &&
      input->ndim == given_output->ndim &&
      memcmp(input->shape, given_output->shape, axis_bytes) == 0 &&
      memcmp(input->strides, given_output->strides, axis_bytes) == 0) {
    *input = *output;
    return IG_OK;
  }
  rule.name = name;
  rule.access = IG_READ;
  for (int axis = 0; axis < output->ndim; axis++) rule.axes[axis].extent = output->shape[axis];
  return ig_check_tensor(call, input, &rule);
}

/* One of them makes all three required. */
static ig_status check_lows(ig_call *call, ig_merge *args, const ig_merge *given,
                            ig_tensor_rule rule) {
  if (!ig_present(&args->lse_low_a) && !ig_present(&args->lse_low_b) &&
      !ig_present(&args->lse_low)) {
    args->lse_low_a = args->lse_low_b = args->lse_low = (ig_tensor){0};
    return IG_OK;
  }
  rule.name = "merge.lse_low";
  const ig_tensor *low = &args->lse_low;
  IG_TRY(ig_check_tensor(call, &args->lse_low, &rule));
  IG_TRY(check_input(call, &args->lse_low_a, &given->lse_low, low, rule, "merge.lse_low_a"));
  return check_input(call, &args->lse_low_b, &given->lse_low, low, rule, "merge.lse_low_b");
}

ig_status ig_check_merge(ig_call *call, const ig_merge *merge, ig_merge_problem *problem) {
  static const size_t tensors[] = {offsetof(ig_merge, o_a),       offsetof(ig_merge, lse_a),
                                   offsetof(ig_merge, o_b),       offsetof(ig_merge, lse_b),
                                   offsetof(ig_merge, o),         offsetof(ig_merge, lse),
                                   offsetof(ig_merge, lse_low_a), offsetof(ig_merge, lse_low_b),
                                   offsetof(ig_merge, lse_low),   0};
  static const ig_struct_layout layout = {"merge", sizeof(ig_merge), tensors};
  ig_merge *args = &problem->args;
  IG_TRY(ig_copy_struct(&layout, merge, args));
  const ig_merge given = *args;

  static const ig_tensor_rule o = {"merge.o", IG_FLOAT_TYPES, IG_WRITTEN,
                                   .axes = {{"batch", IG_ANY_EXTENT},
                                            {"seq_q", IG_ANY_EXTENT},
                                            {"heads_q", IG_ANY_EXTENT},
                                            {"dim_v", IG_ANY_EXTENT}}};
  IG_TRY(ig_check_tensor(call, &args->o, &o));
  const int64_t *shape = args->o.shape;
  IG_TRY(ig_check_limit("merge.o.shape[3] (dim_v)", shape[IG_AXIS_DIM], IG_MAX_DIM_V));
  const ig_tensor_rule lse = {"merge.lse", IG_TYPE(IG_F32), IG_WRITTEN,
                              .axes = {{"batch", shape[IG_AXIS_BATCH]},
                                       {"heads_q", shape[IG_AXIS_HEAD]},
                                       {"seq_q", shape[IG_AXIS_ROW]}}};
  IG_TRY(ig_check_tensor(call, &args->lse, &lse));
  /* Unsigned, since the other extents of an empty tensor may be huge. */
  problem->rows = (int64_t)((uint64_t)shape[0] * (uint64_t)shape[1] * (uint64_t)shape[2]);

  IG_TRY(check_input(call, &args->o_a, &given.o, &args->o, o, "merge.o_a"));
  IG_TRY(check_input(call, &args->lse_a, &given.lse, &args->lse, lse, "merge.lse_a"));
  IG_TRY(check_input(call, &args->o_b, &given.o, &args->o, o, "merge.o_b"));
  IG_TRY(check_input(call, &args->lse_b, &given.lse, &args->lse, lse, "merge.lse_b"));
  problem->faults = call->context.faults;
  return check_lows(call, args, &given, lse);
}
