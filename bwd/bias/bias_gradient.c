#include "bwd/bias/bias_gradient.h"

#include "core/base/report.h"
#include "core/plan/tile_table.h"
#include "core/portable/plan.h"

IG_KERNEL_BY_DTYPE(kernels, ig_bias_gradient);

ig_status ig_bias_gradient(ig_attention_plan *plan, const ig_stats_table *stats) {
  const ig_attention_grads *grads = &plan->problem.grads;
  ig_tensor by_row = grads->d_bias;
  by_row.shape[IG_AXIS_ROW] = grads->d_bias.shape[2];
  by_row.strides[IG_AXIS_ROW] = grads->d_bias.strides[2];
  by_row.shape[IG_AXIS_HEAD] = grads->d_bias.shape[1];
  by_row.strides[IG_AXIS_HEAD] = grads->d_bias.strides[1];
  const int64_t *shape = by_row.shape;
  /* With no axis empty, the elements are distinct and so cannot overflow a count. */
  if (shape[0] == 0 || shape[1] == 0 || shape[2] == 0 || shape[3] == 0) return IG_OK;
  ig_bias_gradient_params params = {.inputs = ig_inputs_of(plan),
                                    .d_bias = ig_output_of(&by_row, 1, grads->accumulate),
                                    .stats = *stats,
                                    .items = shape[IG_AXIS_BATCH] * shape[IG_AXIS_HEAD] *
                                             ig_tiles_for(shape[IG_AXIS_ROW], IG_BIAS_TILE) *
                                             ig_tiles_for(shape[IG_AXIS_DIM], IG_BIAS_TILE)};
  IG_TRY(ig_plan_tile_table(plan, IG_QUERIES, IG_BIAS_TILE, IG_BIAS_TILE,
                            &params.inputs.tables[IG_QUERIES]));
  if (!plan->dry) ig_note_kernels("d_bias");
  return ig_portable_launch(plan, kernels[plan->problem.args.q.dtype], params.items, &params);
}
