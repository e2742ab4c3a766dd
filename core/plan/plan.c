#include "core/plan/plan.h"

#include <float.h>
#include <math.h>

#include "core/base/report.h"
#include "core/base/tensor.h"

/* The bound on key - query for a window of `keys` on the side `sign`. Negative `keys` mean no
 * bound. */
static int32_t diagonal(const ig_attention *args, int sign, int64_t keys) {
  if (keys < 0) return sign * IG_NO_BOUND;
  const int64_t reach = ig_clamp(keys, 0, (int64_t)1 << 40);
  return (int32_t)ig_clamp(args->q_start - args->k_start + sign * reach, -IG_NO_BOUND, IG_NO_BOUND);
}

ig_geometry ig_geometry_of(const ig_attention_problem *problem) {
  const ig_attention *args = &problem->args;
  const int64_t rows_q = args->q.shape[IG_AXIS_ROW];
  const int64_t rows_k =
      args->k.shape[IG_AXIS_ROW] * (problem->paged ? args->page_table.shape[1] : 1);
  ig_geometry geometry = {.packed = problem->packed,
                          .sequences = (int32_t)problem->sequences,
                          .heads_q = (int32_t)problem->heads_q,
                          .heads_k = (int32_t)problem->heads_k,
                          .max_q = (int32_t)ig_clamp(problem->max_q, 0, rows_q),
                          .max_k = (int32_t)ig_clamp(problem->max_k, 0, rows_k),
                          .rows = {(int32_t)rows_q, (int32_t)rows_k},
                          .low = -IG_NO_BOUND,
                          .high = diagonal(args, 1, args->mask == IG_MASK_CAUSAL ? 0 : -1),
                          .bottom_right = args->align == IG_ALIGN_BOTTOM_RIGHT};
  if (args->mask == IG_MASK_WINDOW) {
    geometry.low = diagonal(args, -1, args->window_left);
    geometry.high = diagonal(args, 1, args->window_right);
    geometry.sink_keys = (int32_t)ig_clamp(args->sink_tokens - args->k_start, 0, IG_MAX_SEQLEN);
  }
  /* Without query heads, nothing sees a key. */
  if (problem->heads_q == 0) geometry.low = geometry.high = -IG_NO_BOUND;
  return geometry;
}

bool ig_continues_cache(const ig_attention_problem *problem) {
  const ig_attention *args = &problem->args;
  return problem->paged || args->k.shape[IG_AXIS_ROW] > args->q.shape[IG_AXIS_ROW];
}

ig_pages ig_pages_of(const ig_attention_problem *problem) {
  if (!problem->paged) return (ig_pages){0};
  const ig_tensor *table = &problem->args.page_table;
  const int64_t *shape = problem->args.k.shape;
  return (ig_pages){.table = table->data,
                    .strides = {table->strides[0], table->strides[1]},
                    .is_i64 = table->dtype == IG_I64,
                    .count = (int32_t)shape[IG_AXIS_BATCH],
                    .rows = (int32_t)shape[IG_AXIS_ROW]};
}

static ig_status check_limits(const ig_attention *args) {
  if (fabs(args->scale) > FLT_MAX) {
    return ig_fail(IG_UNSUPPORTED, "attention.scale is %g; the GPU takes what f32 holds",
                   args->scale);
  }
  if (args->q.shape[IG_AXIS_ROW] > IG_MAX_PACKED_ROWS ||
      args->k.shape[IG_AXIS_ROW] > IG_MAX_PACKED_ROWS) {
    return ig_fail(IG_UNSUPPORTED, "attention.q, attention.k: the GPU takes %d packed rows at most",
                   IG_MAX_PACKED_ROWS);
  }
  return IG_OK;
}

static ig_status size_workspace(const ig_attention_plan *plan,
                                ig_status (*enqueue)(ig_attention_plan *plan),
                                ig_workspace *layout) {
  *layout = (ig_workspace){0};
  for (int answer = 0; answer < 2; answer++) {
    ig_attention_plan trial = *plan;
    trial.dry = true;
    trial.workspace = IG_WORKSPACE_ALIGNMENT;
    trial.has_whole_gpu = answer != 0;
    IG_TRY(enqueue(&trial));
    if (trial.layout.bytes > layout->bytes) layout->bytes = trial.layout.bytes;
    layout->overflowed |= trial.layout.overflowed;
    if (!trial.asked_for_whole_gpu) break;
  }
  return IG_OK;
}

ig_status ig_run_attention(const ig_context *context, const ig_attention_problem *problem,
                           size_t *query, ig_status (*enqueue)(ig_attention_plan *plan)) {
  ig_attention_plan plan = {.problem = *problem,
                            .faults = context->faults,
                            .backend = context->backend,
                            .splits = {.most = 1}};
  IG_TRY(ig_device_open(context, &plan.device));
  IG_TRY(check_limits(&problem->args));
  plan.geometry = ig_geometry_of(problem);
  plan.terms = ig_score_terms_of(problem);
  plan.sms_are_limited = context->max_sms == plan.device.sms;
  plan.has_whole_gpu = !plan.sms_are_limited;
  plan.banded = problem->args.mask != IG_MASK_NONE || ig_has_tile_table(problem);

  ig_workspace layout;
  IG_TRY(size_workspace(&plan, enqueue, &layout));
  /* Key splits change no bit, so a workspace that was sized for a larger call does without them. */
  if (query == NULL && problem->args.kv_splits == 0 && !ig_workspace_fits(&layout, context)) {
    plan.problem.args.kv_splits = 1;
    IG_TRY(size_workspace(&plan, enqueue, &layout));
  }
  char *workspace = NULL;
  IG_TRY(ig_workspace_claim(&layout, context, query, &workspace));
  if (query != NULL) return IG_OK;
  plan.workspace = workspace != NULL ? (uintptr_t)workspace : IG_WORKSPACE_ALIGNMENT;
  return enqueue(&plan);
}

void *ig_plan_take(ig_attention_plan *plan, uint64_t count, uint64_t each) {
  return (void *)(plan->workspace + ig_workspace_add(&plan->layout, count, each));
}

void ig_plan_no_overlap(ig_attention_plan *plan) { plan->next_overlaps = false; }

ig_status ig_plan_launch(ig_attention_plan *plan, const ig_kernel *kernel, int64_t blocks,
                         const void *params) {
  const ig_block_size size = {kernel->threads, kernel->shared_bytes};
  return ig_plan_launch_sized(plan, kernel, blocks, size, params);
}

ig_status ig_plan_launch_sized(ig_attention_plan *plan, const ig_kernel *kernel, int64_t blocks,
                               ig_block_size size, const void *params) {
  const ig_launch_order order = plan->next_overlaps ? IG_OVERLAP_PREVIOUS : IG_AFTER_PREVIOUS;
  plan->next_overlaps = true;
  return plan->dry ? IG_OK
                   : ig_launch_sized(&plan->device, kernel, (int)blocks, size, params, order);
}

ig_status ig_plan_launch_rows(ig_attention_plan *plan, const ig_kernel *kernel, int64_t units,
                              const void *params) {
  const int64_t blocks = ig_tiles_for(units, IG_ROW_KERNEL_THREADS / 32);
  return ig_plan_launch(plan, kernel, ig_clamp(blocks, 1, plan->device.sms), params);
}

ig_status ig_plan_launch_few_rows(ig_attention_plan *plan, const ig_kernel *kernel, int64_t units,
                                  const void *params) {
  return ig_plan_launch(plan, kernel, ig_clamp(units, 1, plan->device.sms), params);
}
