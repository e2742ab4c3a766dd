/* Checks of ig_rows. */
#include "core/api/check.h"
#include "core/base/report.h"
#include "core/base/tensor.h"

static ig_status check_ids(ig_call *call, ig_rows_problem *problem) {
  ig_tensor *ids = &problem->args.ids;
  const bool per_element = ids->ndim == 2;
  if (ids->ndim != 1 && !per_element) {
    return ig_fail(IG_INVALID_ARGUMENT, "rows.ids.ndim is %d; expected 1: [n], or 2: [n, width]",
                   ids->ndim);
  }
  const ig_tensor_rule rule = {
      "rows.ids", IG_INDEX_TYPES, IG_READ,
      .axes = {{"n", IG_ANY_EXTENT}, {per_element ? "width" : NULL, problem->width}}};
  IG_TRY(ig_check_tensor(call, ids, &rule));
  problem->count = ids->shape[0];
  IG_TRY(ig_check_limit("rows.ids.shape[0] (n)", problem->count, INT32_MAX));
  if (!ig_has_id_per_element(problem)) return IG_OK;
  return ig_check_limit("the number of rows.ids", ids->shape[0] * ids->shape[1], INT32_MAX);
}

static ig_status check_rounding(ig_call *call, ig_rows *args) {
  IG_TRY(ig_check_bool("rows.stochastic_rounding", &args->stochastic_rounding));
  if (args->stochastic_rounding && args->table.dtype != IG_BF16) {
    return ig_fail(IG_INVALID_ARGUMENT, "rows.table.dtype is %s; stochastic_rounding needs bf16",
                   ig_dtype_name(args->table.dtype));
  }
  static const ig_tensor_rule rng = {"rows.rng", IG_TYPE(IG_I64), IG_READ, .optional = true,
                                     .axes = {{"seed and offset", 2}}};
  return ig_check_tensor(call, &args->rng, &rng);
}

static ig_status require_id_per_row(const ig_rows_problem *problem, const char *user) {
  if (problem->args.ids.ndim == 1) return IG_OK;
  return ig_fail(IG_INVALID_ARGUMENT, "rows.ids.ndim is 2; %s needs 1: [n]", user);
}

static ig_status check_bags(ig_call *call, ig_rows_problem *problem) {
  ig_rows *args = &problem->args;
  IG_TRY(ig_check_bool("rows.bag_mean", &args->bag_mean));
  static const ig_tensor_rule offsets = {"rows.offsets", IG_INDEX_TYPES, IG_READ, .optional = true,
                                         .axes = {{"bags + 1", IG_ANY_EXTENT}}};
  IG_TRY(ig_check_tensor(call, &args->offsets, &offsets));
  if (!ig_has_bags(problem)) {
    problem->bags = problem->count;
    if (!args->bag_mean) return IG_OK;
    return ig_fail(IG_INVALID_ARGUMENT, "rows.bag_mean is set; it needs rows.offsets");
  }
  problem->bags = args->offsets.shape[0] - 1;
  if (problem->bags < 0) {
    return ig_fail(IG_INVALID_ARGUMENT,
                   "rows.offsets.shape[0] (bags + 1) is 0; expected 1 or more");
  }
  IG_TRY(ig_check_limit("rows.offsets.shape[0] (bags + 1)", problem->bags + 1, INT32_MAX));
  return require_id_per_row(problem, "rows.offsets");
}

static ig_status check_rows(ig_call *call, const ig_rows *rows, ig_access table_access,
                            ig_access values_access, ig_rows_problem *problem) {
  static const size_t tensors[] = {offsetof(ig_rows, table),
                                   offsetof(ig_rows, ids),
                                   offsetof(ig_rows, values),
                                   offsetof(ig_rows, weights),
                                   offsetof(ig_rows, rng),
                                   offsetof(ig_rows, offsets),
                                   0};
  static const ig_struct_layout layout = {"rows", sizeof(ig_rows), tensors};
  ig_rows *args = &problem->args;
  IG_TRY(ig_copy_struct(&layout, rows, args));
  IG_TRY(ig_check_bool("rows.has_padding_id", &args->has_padding_id));
  IG_TRY(ig_check_bool("rows.mean", &args->mean));
  IG_TRY(ig_check_bool("rows.overwrite", &args->overwrite));

  const ig_tensor_rule table = {"rows.table", IG_FLOAT_TYPES, table_access,
                                .axes = {{"rows", IG_ANY_EXTENT}, {"width", IG_ANY_EXTENT}}};
  IG_TRY(ig_check_tensor(call, &args->table, &table));
  problem->table_rows = args->table.shape[0];
  problem->width = args->table.shape[1];
  IG_TRY(check_ids(call, problem));
  IG_TRY(check_bags(call, problem));

  const ig_axis_rule bags = {ig_has_bags(problem) ? "bags" : "n", problem->bags, false};
  const ig_tensor_rule values = {"rows.values", IG_FLOAT_TYPES, values_access,
                                 .axes = {bags, {"width", problem->width}}};
  IG_TRY(ig_check_tensor(call, &args->values, &values));
  const ig_tensor_rule weights = {"rows.weights", IG_TYPE(IG_F32), IG_READ, .optional = true,
                                  .axes = {{"n", problem->count}}};
  IG_TRY(ig_check_tensor(call, &args->weights, &weights));
  return check_rounding(call, args);
}

ig_status ig_check_gather(ig_call *call, const ig_rows *rows, ig_rows_problem *problem) {
  IG_TRY(check_rows(call, rows, IG_READ, IG_WRITTEN, problem));
  /* Without bags the workspace is not used, and may be anything. */
  return ig_has_bags(problem) && call->kind != IG_CALL_QUERY ? ig_check_workspace(call) : IG_OK;
}

ig_status ig_check_scatter_add(ig_call *call, const ig_rows *rows, ig_rows_problem *problem) {
  return check_rows(call, rows, IG_WRITTEN, IG_READ, problem);
}

ig_status ig_check_gather_dot(ig_call *call, const ig_rows *rows, const ig_tensor *dots,
                              ig_rows_problem *problem, ig_tensor *checked_dots) {
  IG_TRY(check_rows(call, rows, IG_READ, IG_READ, problem));
  IG_TRY(require_id_per_row(problem, "ig_gather_dot"));
  if (dots == NULL) return ig_fail(IG_INVALID_ARGUMENT, "dots is NULL; expected a tensor");
  *checked_dots = *dots;
  const ig_tensor_rule rule = {"dots", IG_TYPE(IG_F32), IG_WRITTEN,
                               .axes = {{"n", problem->count}}};
  return ig_check_tensor(call, checked_dots, &rule);
}
