#include "core/rows/access.h"

#include "core/base/dtypes.h"
#include "core/base/report.h"
#include "core/base/tensor.h"

enum { FLOAT_TYPES = 3 };

bool ig_rows_hold_vectors(const ig_tensor *matrix, int elements) {
  const uintptr_t bytes = (uintptr_t)elements * (uintptr_t)ig_dtype_bytes(matrix->dtype);
  return matrix->strides[1] == 1 && matrix->shape[1] % elements == 0 &&
         matrix->strides[0] % elements == 0 && (uintptr_t)matrix->data % bytes == 0;
}

ig_row_access ig_choose_row_access(const ig_rows_problem *problem) {
  const ig_tensor *table = &problem->args.table;
  const ig_tensor *values = &problem->args.values;
  /* IG_ROW_TYPE_PAIRS lists these three in the order of their numbers. */
  IG_HANDLES(IG_F32_F16_BF16);
  const ig_dtype wider = values->dtype == IG_F32 ? IG_F32 : table->dtype;
  const int elements = IG_VECTOR_BYTES / ig_dtype_bytes(wider);
  const bool vectors = !ig_has_id_per_element(problem) && ig_rows_hold_vectors(table, elements) &&
                       ig_rows_hold_vectors(values, elements);
  return (ig_row_access){
      .type_pair = (int)(table->dtype - IG_F32) * FLOAT_TYPES + (int)(values->dtype - IG_F32),
      .vectors = vectors,
      .packets = vectors ? problem->width / elements : problem->width};
}

void ig_note_row_access(const char *operation, const ig_rows_problem *problem,
                        const ig_row_access *access) {
  const char *unit = ig_has_bags(problem) ? "bag" : "row";
  ig_note_kernels(
      "%s %s table %s values by %s, %s", operation, ig_dtype_name(problem->args.table.dtype),
      ig_dtype_name(problem->args.values.dtype), ig_has_id_per_element(problem) ? "element" : unit,
      access->vectors ? "vector" : "scalar");
}

int64_t ig_count_teams(const ig_device *device, const ig_kernel *kernel, int64_t packets) {
  const int64_t threads = (int64_t)device->sms * kernel->threads;
  return packets < threads ? threads / packets : 1;
}

int ig_limit_blocks(const ig_device *device, int64_t blocks) {
  if (blocks < 1) return 1;
  return blocks < device->sms ? (int)blocks : device->sms;
}

ig_status ig_launch_blocks(ig_launch_chain *chain, const ig_kernel *kernel, int64_t blocks,
                           const void *params) {
  const ig_launch_order order =
      chain->begun && chain->overlaps ? IG_OVERLAP_PREVIOUS : IG_AFTER_PREVIOUS;
  chain->begun = true;
  return ig_launch(chain->device, kernel, ig_limit_blocks(chain->device, blocks), params, order);
}

ig_status ig_launch_threads(ig_launch_chain *chain, const ig_kernel *kernel, int64_t threads,
                            const void *params) {
  return ig_launch_blocks(chain, kernel, ig_count_groups(threads, kernel->threads), params);
}
