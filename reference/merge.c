#include <math.h>

#include "core/base/backend.h"
#include "reference/common.h"
#include "reference/lse.h"

ig_status ig_reference_merge(const ig_context *context, const ig_merge_problem *problem) {
  ig_ref_announce();
  const ig_merge *args = &problem->args;
  const ig_tensor *parts[2] = {&args->o_a, &args->o_b};
  const int64_t *shape = args->o.shape;
  const int64_t dim = shape[IG_AXIS_DIM];
  const bool all_f64 =
      args->lse_a.dtype == IG_F64 && args->lse_b.dtype == IG_F64 && args->lse.dtype == IG_F64;
  const ig_dtype coarsest = all_f64 ? IG_F64 : IG_F32;
#pragma omp parallel for if (ig_ref_worth_threads((double)problem->rows * (double)dim))
  for (int64_t row = 0; row < problem->rows; row++) {
    const int64_t batch = row / shape[IG_AXIS_HEAD] / shape[IG_AXIS_ROW];
    const int64_t i = row / shape[IG_AXIS_HEAD] % shape[IG_AXIS_ROW];
    const int64_t head = row % shape[IG_AXIS_HEAD];
    const ig_ref_index at = IG_AT(batch, head, i);
    const ig_ref_lse lses[2] = {ig_ref_lse_load(&args->lse_a, &args->lse_low_a, at),
                                ig_ref_lse_load(&args->lse_b, &args->lse_low_b, at)};
    const ig_ref_lse lse = ig_ref_lse_join(lses[0], lses[1]);
    if (!ig_present(&args->lse_low) &&
        ig_ref_lse_blurs(coarsest, lse.high + lse.low, fmin(lses[0].high, lses[1].high))) {
      ig_ref_fault(context, IG_FAULT_LARGE_LSE);
    }
    double sum[IG_MAX_DIM_V];
    ig_ref_clear(sum, dim);
    for (int part = 0; part < 2; part++) {
      if (lses[part].high == -INFINITY) continue;
      double values[IG_MAX_DIM_V];
      ig_ref_load(parts[part], IG_AT(batch, i, head), dim, values);
      ig_ref_add_scaled(sum, exp(ig_ref_lse_less(lses[part], lse)), values, dim);
    }
    ig_ref_store(&args->o, IG_AT(batch, i, head), dim, sum);
    ig_ref_lse_store(&args->lse, &args->lse_low, at, lse);
  }
  return IG_OK;
}
