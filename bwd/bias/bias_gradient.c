#include "bwd/bias/bias_gradient.h"

#include "core/base/report.h"
#include "core/plan/staging.h"
#include "core/plan/tile_table.h"
#include "core/portable/plan.h"
#include "core/short/plan.h"

IG_KERNEL_BY_DTYPE(kernels, ig_bias_gradient);
extern const ig_kernel ig_sum_bias_parts;

#define DECLARE(...) IG_DECLARE_SHORT_KERNEL(ig_narrow_bias_gradient, __VA_ARGS__)
#define KERNEL(...) IG_SHORT_KERNEL(ig_narrow_bias_gradient, __VA_ARGS__)
IG_NARROW_BIAS_KERNELS(DECLARE)
static const ig_short_kernel narrow_kernels[] = {IG_NARROW_BIAS_KERNELS(KERNEL){0}};

/* The items that fill an H100 a few times. The device's own count would change the bits. */
enum { ENOUGH_ITEMS = 8 * 132 };

static ig_attention_output by_row(const ig_attention_grads *grads) {
  ig_tensor tensor = grads->d_bias;
  tensor.shape[IG_AXIS_ROW] = grads->d_bias.shape[2];
  tensor.strides[IG_AXIS_ROW] = grads->d_bias.strides[2];
  tensor.shape[IG_AXIS_HEAD] = grads->d_bias.shape[1];
  tensor.strides[IG_AXIS_HEAD] = grads->d_bias.strides[1];
  return ig_output_of(&tensor, 1, grads->accumulate);
}

/* With no axis empty, the elements are distinct and so cannot overflow a count. */
static int64_t items_of(const int64_t *shape) {
  if (shape[0] == 0 || shape[1] == 0 || shape[2] == 0 || shape[3] == 0) return 0;
  return shape[IG_AXIS_BATCH] * shape[IG_AXIS_HEAD] *
         ig_tiles_for(shape[IG_AXIS_ROW], IG_BIAS_TILE) *
         ig_tiles_for(shape[IG_AXIS_DIM], IG_BIAS_TILE);
}

ig_bias_parts ig_plan_bias_parts(ig_attention_plan *plan) {
  if (!ig_present(&plan->problem.grads.d_bias)) return (ig_bias_parts){0};
  const ig_geometry *geometry = &plan->geometry;
  ig_bias_parts parts = {.sums = by_row(&plan->problem.grads), .count = 1};
  ig_tensor sums = parts.sums.tensor;
  const int64_t items = items_of(sums.shape);
  if (items == 0) return (ig_bias_parts){0};
  parts.batch = (int32_t)sums.shape[IG_AXIS_BATCH];
  /* A block for short sequences has a warp for each 16 queries. */
  const int64_t warps = ig_clamp(ig_tiles_for(plan->problem.max_q, IG_WARP_ROWS), 1, 4);
  const int64_t wanted = ig_clamp(4 / warps * ENOUGH_ITEMS / items, 1, INT32_MAX);
  const int64_t sharers[] = {[IG_AXIS_BATCH] = geometry->sequences,
                             [IG_AXIS_ROW] = ig_tiles_for(geometry->max_q, IG_BIAS_TILE),
                             [IG_AXIS_HEAD] = geometry->heads_q};
  for (int axis = 0; axis < IG_AXIS_DIM; axis++) {
    const int64_t all = sums.shape[axis] == 1 ? ig_clamp(sharers[axis], 1, INT32_MAX) : 1;
    parts.runs[axis] = (int32_t)ig_tiles_for(all, wanted / parts.count);
    parts.counts[axis] = (int32_t)ig_tiles_for(all, parts.runs[axis]);
    parts.count *= parts.counts[axis];
  }
  if (parts.count == 1) return parts;
  sums.dtype = IG_F32;
  sums.shape[IG_AXIS_BATCH] *= parts.count;
  for (int axis = 0; axis < IG_AXIS_DIM; axis++) sums.strides[axis] = 1;
  sums = ig_staged_like(plan, &sums);
  parts.sums = ig_output_of(&sums, 1, false);
  return parts;
}

bool ig_only_sequences_share(const ig_attention_plan *plan, const ig_bias_parts *parts) {
  const ig_geometry *geometry = &plan->geometry;
  const int64_t *shape = parts->sums.tensor.shape;
  return parts->count > 0 && shape[IG_AXIS_HEAD] == geometry->heads_q &&
         shape[IG_AXIS_ROW] == geometry->max_q && shape[IG_AXIS_DIM] == geometry->max_k;
}

static ig_status make_parts(ig_attention_plan *plan, const ig_stats_table *stats,
                            const ig_bias_parts *parts) {
  ig_bias_gradient_params params = {.inputs = ig_inputs_of(plan),
                                    .parts = *parts,
                                    .stats = *stats,
                                    .items = items_of(parts->sums.tensor.shape)};
  const ig_short_kernel *narrow = ig_choose_short(plan, narrow_kernels);
  if (narrow != NULL && ig_only_sequences_share(plan, parts) && !parts->sums.accumulate &&
      params.items <= INT32_MAX && !plan->sms_are_limited) {
    return ig_plan_launch(plan, narrow->kernel, params.items, &params);
  }
  IG_TRY(ig_plan_tile_table(plan, IG_QUERIES, IG_BIAS_TILE, IG_BIAS_TILE,
                            &params.inputs.tables[IG_QUERIES]));
  return ig_portable_launch(plan, kernels[plan->problem.args.q.dtype], params.items, &params);
}

ig_status ig_bias_gradient(ig_attention_plan *plan, const ig_stats_table *stats,
                           const ig_bias_parts *parts) {
  enum { LANE_PARTS = 8, MOST_LANE_BITS = 5 };
  if (parts->count == 0) return IG_OK;
  if (!plan->dry) ig_note_kernels("d_bias");
  if (!parts->are_made) IG_TRY(make_parts(plan, stats, parts));
  if (parts->count == 1) return IG_OK;
  ig_sum_bias_params params = {.parts = *parts, .d_bias = by_row(&plan->problem.grads)};
  const int64_t *shape = params.d_bias.tensor.shape;
  params.elements = (uint32_t)(shape[0] * shape[1] * shape[2] * shape[3]);
  while (params.lane_bits < MOST_LANE_BITS && LANE_PARTS << params.lane_bits < parts->count) {
    params.lane_bits++;
  }
  return ig_plan_launch_rows(plan, &ig_sum_bias_parts,
                             ig_tiles_for((int64_t)params.elements << params.lane_bits, 32),
                             &params);
}
