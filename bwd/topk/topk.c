#include "bwd/topk/topk.h"

#include <math.h>

#include "bwd/ograd_dot_o/plan.h"
#include "bwd/topk/waves.h"
#include "core/base/backend.h"
#include "core/base/report.h"
#include "core/plan/dispatch.h"
#include "core/topk/plan.h"

IG_KERNEL_BY_DTYPE(large_lses, ig_topk_large_lse);
IG_KERNEL_BY_DTYPE(query_gradients, ig_topk_dq);
IG_KERNEL_BY_DTYPE(share_makers, ig_make_shares);
IG_LATENT_KERNELS(latent_backwards, ig_latent_backward);
extern const ig_kernel ig_list_shares, ig_write_keys;

/* Over so many columns, rounding the shares adds an error that is steadily below dS's own. */
enum { LEAST_ROUNDED_DIM = 128 };

typedef struct {
  ig_attention_plan *plan;
  ig_topk_backward_params main;
  ig_write_keys_params keys;
  ig_waves waves;
  ig_context scatter; /* with its part of the workspace */
} topk_call;

/* OGradDotO would compute a large LSE again over all keys, so it gets both parts. */
static ig_status write_stats(topk_call *call) {
  ig_attention_plan *plan = call->plan;
  ig_attention *args = &plan->problem.args;
  if (!ig_present(&args->lse_low)) {
    ig_topk_lse_params params = {call->main.inputs, args->lse, args->sink};
    params.inputs.faults = plan->faults;
    args->lse = params.lse = ig_take_statistic(plan);
    args->lse_low = params.lse_low = ig_take_statistic(plan);
    const int64_t items = ig_tiles_for(ig_wave_queries(&params.inputs.wave), IG_TOPK_THREADS) *
                          ig_tiles_for(params.inputs.group, IG_WARP_HEADS);
    IG_TRY(ig_launch_items(plan, large_lses[args->q.dtype], items, &params));
  }
  ig_ograd_dot_o_params first = {0};
  IG_TRY(ig_ograd_dot_o(plan, IG_TIER_full, &(ig_tile_table){0}, &first));
  call->main.stats = first.stats;
  return IG_OK;
}

static int32_t in_runs(int64_t columns) {
  return (int32_t)ig_tiles_for(columns, IG_SHARE_RUN) * IG_SHARE_RUN;
}

/* One share can hold dK and dV if their terms have one scale. P is then divided by the power of two
 * next above the softmax's scale, and dS takes the rest. f16 holds that P only for some scales. */
static void describe_shares(topk_call *call, ig_dtype gradient_dtype) {
  const ig_attention_problem *problem = &call->plan->problem;
  const ig_attention_grads *grads = &problem->grads;
  const bool is_one =
      problem->sums_dv && fabs(problem->scale) > 0x1p-14 && fabs(problem->scale) <= 1;
  const double scale = is_one ? exp2(ceil(log2(fabs(problem->scale)))) : problem->scale;
  ig_topk_backward_params *main = &call->main;
  main->factors[IG_SCORE_OPERAND] = (float)(is_one ? problem->scale / scale : 1);
  main->factors[IG_VALUE_OPERAND] = (float)(is_one ? 1 / scale : 1);
  main->dq = ig_topk_output(&grads->dq, (float)scale, grads->accumulate);
  const bool is_f32 = problem->args.q.dtype != IG_BF16 || gradient_dtype == IG_F32 ||
                      problem->dim < LEAST_ROUNDED_DIM || problem->dim_v < LEAST_ROUNDED_DIM;
  main->shares =
      (ig_shares){.is_f32 = is_f32,
                  .heads = is_f32 ? IG_PART_HEADS : 2 * IG_PART_HEADS,
                  .width = in_runs(problem->dim) + (is_one ? 0 : in_runs(problem->dim_v)),
                  .dv_column = is_one ? 0 : in_runs(problem->dim)};
  const int32_t group = main->inputs.group;
  main->stored_heads =
      (int32_t)ig_clamp(ig_tiles_for(group, IG_WARP_HEADS) * IG_WARP_HEADS, 0, main->shares.heads);
  main->parts_in_turn =
      is_f32 ? 1 : (uint32_t)ig_clamp(ig_tiles_for(group, IG_PART_HEADS), 1, INT32_MAX);
  ig_attention_output *outputs = call->keys.outputs;
  outputs[IG_SCORE_OPERAND] = ig_topk_output(&grads->dk, (float)scale, grads->accumulate);
  if (!problem->sums_dv) {
    outputs[IG_VALUE_OPERAND] = ig_topk_output(&grads->dv, 1, grads->accumulate);
  } else if (!is_one) {
    call->keys.added_columns = (int32_t)problem->dim_v;
  }
}

static ig_rows_problem scatter_of(const topk_call *call, const ig_wave *wave) {
  const ig_shares *shares = &call->main.shares;
  const int64_t rows = (int64_t)wave->planes * call->plan->geometry.rows[IG_KEYS];
  const int64_t entries = call->waves.entries / call->waves.first.planes * wave->planes;
  return (ig_rows_problem){
      .args = {.table = ig_tensor2(shares->sums, IG_F32, rows, shares->width),
               .ids = ig_tensor1(shares->rows, IG_I32, entries),
               .values = ig_tensor2(shares->values, shares->is_f32 ? IG_F32 : IG_BF16, entries,
                                    shares->width),
               .has_padding_id = true,
               .padding_id = IG_NO_SHARE,
               .overwrite = wave->first_row == 0 && !wave->overhangs},
      .table_rows = rows,
      .count = entries,
      .width = shares->width,
      .bags = entries};
}

static ig_status take_buffers(topk_call *call) {
  ig_attention_plan *plan = call->plan;
  ig_topk_backward_params *main = &call->main;
  ig_shares *shares = &main->shares;
  const ig_waves *waves = &call->waves;
  shares->values = ig_plan_take(plan, waves->entries, waves->share_bytes);
  shares->rows = ig_plan_take(plan, waves->entries, sizeof *shares->rows);
  shares->sums = ig_plan_take(plan, (int64_t)waves->first.planes * plan->geometry.rows[IG_KEYS],
                              shares->width * sizeof *shares->sums);
  /* A query's pointers need not show whether V is K, so Hopper's kernel has this buffer too. */
  main->weights = ig_plan_take(plan, waves->entries, waves->weight_bytes);
  call->scatter = (ig_context){.stream = plan->device.stream,
                               .max_sms = plan->sms_are_limited ? plan->device.sms : 0};
  ig_wave last = waves->first;
  last.planes = (uint32_t)((waves->planes - 1) % waves->first.planes + 1);
  const ig_rows_problem problems[] = {scatter_of(call, &waves->first), scatter_of(call, &last)};
  for (int i = 0; i < 2; i++) {
    size_t bytes = 0;
    IG_TRY(ig_device_scatter_add(&call->scatter, &problems[i], &bytes));
    if (bytes > call->scatter.workspace_bytes) call->scatter.workspace_bytes = bytes;
  }
  call->scatter.workspace = ig_plan_take(plan, call->scatter.workspace_bytes, 1);
  return IG_OK;
}

static ig_status make_shares(const topk_call *call, const ig_wave *wave) {
  ig_attention_plan *plan = call->plan;
  ig_topk_backward_params params = call->main;
  params.inputs.wave = *wave;
  const int64_t queries = ig_wave_queries(wave);
  const int64_t items = queries * ig_tiles_for(params.inputs.group, params.shares.heads);
  if (items == 0) return IG_OK;
  params.inputs.faults = plan->faults;
  IG_TRY(ig_plan_launch_few_rows(
      plan, &ig_list_shares, items * ig_tiles_for(params.inputs.slots, IG_LISTED_SLOTS), &params));
  params.inputs.faults = NULL;
  const ig_kernel *latent = ig_choose_latent(plan, latent_backwards);
  if (latent != NULL) {
    const int64_t parts = queries * ig_tiles_for(params.inputs.group, IG_PART_HEADS);
    return ig_launch_latent(plan, latent, parts / params.parts_in_turn, &params);
  }
  const ig_dtype dtype = plan->problem.args.q.dtype;
  IG_TRY(ig_launch_items(plan, query_gradients[dtype],
                         queries * ig_tiles_for(params.inputs.group, IG_WARP_HEADS), &params));
  return ig_launch_items(plan, share_makers[dtype], items, &params);
}

static ig_status run_planes(topk_call *call, ig_wave wave) {
  ig_attention_plan *plan = call->plan;
  const size_t notes = ig_count_notes();
  do {
    IG_TRY(make_shares(call, &wave));
    const ig_rows_problem scatter = scatter_of(call, &wave);
    IG_TRY(ig_device_scatter_add(&call->scatter, &scatter, NULL));
    ig_keep_notes(notes);
  } while (ig_next_rows(&call->waves, &plan->geometry, &wave));
  call->keys.shares = call->main.shares;
  call->keys.wave = wave;
  return ig_plan_launch_rows(plan, &ig_write_keys,
                             (int64_t)wave.planes * plan->geometry.rows[IG_KEYS], &call->keys);
}

ig_status ig_backward_topk(ig_attention_plan *plan, ig_dtype gradient_dtype) {
  topk_call call = {.plan = plan};
  IG_TRY(ig_plan_topk(plan, &call.main.inputs));
  IG_TRY(write_stats(&call));
  if (call.main.inputs.wave.planes == 0) return IG_OK;
  describe_shares(&call, gradient_dtype);
  IG_TRY(ig_plan_waves(plan, &call.main, &call.waves));
  IG_TRY(take_buffers(&call));
  if (plan->dry) return IG_OK;
  for (ig_wave wave = call.waves.first; wave.first_plane < call.waves.planes;
       wave.first_plane += wave.planes) {
    wave.planes = (uint32_t)ig_clamp(call.waves.planes - wave.first_plane, 1, wave.planes);
    IG_TRY(run_planes(&call, wave));
  }
  return IG_OK;
}
