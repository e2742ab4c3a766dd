#include <math.h>

#include "core/backend.h"
#include "reference/common.h"
#include "reference/elements.h"

ig_status ig_reference_merge(const ig_context *context, const ig_merge_problem *problem) {
  (void)context;
  ig_ref_announce();
  const ig_merge *args = &problem->args;
  const ig_tensor *parts[2] = {&args->o_a, &args->o_b};
  const int64_t *shape = args->o.shape;
  const int64_t dim = shape[IG_AXIS_DIM];
#pragma omp parallel for if (ig_ref_worth_threads((double)problem->rows * (double)dim))
  for (int64_t row = 0; row < problem->rows; row++) {
    const int64_t batch = row / shape[IG_AXIS_HEAD] / shape[IG_AXIS_ROW];
    const int64_t i = row / shape[IG_AXIS_HEAD] % shape[IG_AXIS_ROW];
    const int64_t head = row % shape[IG_AXIS_HEAD];
    const double lses[2] = {ig_ref_get(&args->lse_a, IG_AT(batch, head, i), 0),
                            ig_ref_get(&args->lse_b, IG_AT(batch, head, i), 0)};
    const double top = isinf(fmax(lses[0], lses[1])) ? 0 : fmax(lses[0], lses[1]);
    const double total = exp(lses[0] - top) + exp(lses[1] - top);
    double sum[IG_MAX_DIM];
    ig_ref_clear(sum, dim);
    for (int part = 0; part < 2; part++) {
      if (lses[part] == -INFINITY) continue;
      double values[IG_MAX_DIM];
      ig_ref_load(parts[part], IG_AT(batch, i, head), dim, values);
      ig_ref_add_scaled(sum, exp(lses[part] - top) / total, values, dim);
    }
    const double lse = top + log(total);
    ig_ref_store(&args->o, IG_AT(batch, i, head), dim, sum);
    ig_ref_store(&args->lse, IG_AT(batch, head, i), 1, &lse);
  }
  return IG_OK;
}
