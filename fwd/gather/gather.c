#include "fwd/gather/gather.h"

#include "core/base/backend.h"
#include "core/base/report.h"

#define KERNEL_PAIR(Table, Value) \
  {&ig_gather_scalar_##Table##_##Value, &ig_gather_vector_##Table##_##Value},
static const ig_kernel *const kernels[][2] = {IG_ROW_TYPE_PAIRS(KERNEL_PAIR)};

ig_status ig_device_gather(const ig_context *context, const ig_rows_problem *problem) {
  ig_device device;
  IG_TRY(ig_device_open(context, &device));
  const ig_tensor *ids = &problem->args.ids;
  if (problem->count == 0 || (ids->ndim == 2 && problem->width == 0)) return IG_OK;

  const ig_row_access access = ig_choose_row_access(problem);
  const ig_kernel *kernel = kernels[access.type_pair][access.vectors];
  ig_note_row_access("gather", problem, &access);
  const int64_t packets = access.packets > 0 ? access.packets : 1;
  const int64_t teams = ig_count_teams(&device, kernel, packets);
  const ig_gather_params params = {
      .problem = *problem,
      .faults = context->faults,
      .id_column_stride = ig_has_id_per_element(problem) ? ids->strides[1] : 0,
      .packets = packets,
      .teams = teams < problem->count ? teams : problem->count};
  return ig_launch_threads(&device, kernel, params.teams * packets, &params, IG_AFTER_PREVIOUS);
}
