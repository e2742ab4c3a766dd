/* Plans and launches the attention backward. */
#include "bwd/backward_params.h"
#include "core/attention_plan.h"
#include "core/backend.h"
#include "core/report.h"
#include "core/tile_map.h"
#include "core/variants.h"
#include "core/workspace.h"

#define DECLARE(family, dtype, dim, ...) \
  extern const ig_kernel IG_VARIANT_KERNEL(backward, family, dtype, dim);
#define LIST(family, dtype, dim, ...) &IG_VARIANT_KERNEL(backward, family, dtype, dim),
IG_ATTENTION_VARIANTS(DECLARE)
static const ig_kernel *const kernels[] = {IG_ATTENTION_VARIANTS(LIST)};
extern const ig_kernel ig_ograd_dot_o, ig_convert_dq;

/* An item takes more heads of a GQA group only while it stays within this many steps. */
enum { ITEM_STEPS = 128 };

typedef struct {
  const ig_attention_problem *problem;
  ig_attention_plan plan;
  const ig_tensor *outputs[IG_GRADIENTS];
  ig_dq_dk_dv_params main;
  int64_t counter_count; /* the tickets, then the counters of the sums */
} backward_call;

/* The most query tiles that one key tile can meet. */
static int64_t most_query_tiles(const ig_attention_plan *plan) {
  const ig_geometry *geometry = &plan->geometry;
  const int rows = plan->variant->backward_rows;
  const int64_t band = (int64_t)geometry->high - geometry->low + IG_KEY_TILE;
  const int64_t all = ig_tiles_for(geometry->max_q, rows);
  return geometry->sink_keys > 0 ? all : ig_clamp(ig_tiles_for(band, rows) + 1, 0, all);
}

/* The split of a GQA group decides the order of dK and dV, so it follows the lengths alone. */
static int item_heads(const ig_attention_plan *plan, int ratio) {
  const int64_t tiles = ig_clamp(most_query_tiles(plan), 1, INT32_MAX);
  int heads = (int)ig_clamp(ITEM_STEPS / tiles, 1, ratio);
  while (ratio % heads != 0) heads--;
  return heads;
}

/* Lanes are interleaved until a key tile starts some steps after the one that it must follow. */
static ig_status order_work(const ig_attention_plan *plan, ig_dq_dk_dv_params *main) {
  const ig_geometry *geometry = &plan->geometry;
  const int ratio = geometry->heads_q > 0 ? geometry->heads_q / geometry->heads_k : 1;
  main->item_heads = item_heads(plan, ratio);
  main->group_parts = ratio / main->item_heads;
  const int64_t tiles = ig_tiles_for(geometry->max_k, IG_KEY_TILE);
  const int64_t most_steps = most_query_tiles(plan) * main->item_heads;
  const int64_t steps = ig_clamp(plan->banded ? most_steps / 2 : most_steps, 1, INT32_MAX);
  const int64_t group = ig_tiles_for(2 * (int64_t)plan->device.sms, steps);
  int64_t last_group = group;
  if (plan->banded && tiles > 0) {
    last_group = ig_clamp(ig_tiles_for(2 * (int64_t)plan->device.sms, tiles), group, INT32_MAX);
  }
  return ig_order_work((int64_t)geometry->sequences * geometry->heads_k * main->group_parts, tiles,
                       group, last_group, &main->order);
}

static int longest_of(const backward_call *call, int gradient) {
  return gradient == IG_DQ ? call->plan.geometry.max_q : call->plan.geometry.max_k;
}

static ig_gradient_sum describe_sum(const backward_call *call, int gradient) {
  const ig_attention_problem *problem = call->problem;
  const ig_tensor *output = call->outputs[gradient];
  const int64_t rows = problem->sequences * longest_of(call, gradient);
  return (ig_gradient_sum){.rows = rows,
                           .pieces = rows / IG_PIECE_ROWS + problem->sequences,
                           .slabs = call->plan.variant->dim / IG_SLAB,
                           .fused = !problem->grads.accumulate && ig_mappable(output),
                           .scale = gradient == IG_DV ? 1.0F : (float)problem->scale};
}

/* Sets every workspace pointer, unless this is a query. */
static ig_status claim_workspace(const ig_context *context, backward_call *call, size_t *query) {
  ig_dq_dk_dv_params *main = &call->main;
  ig_workspace layout = {0};
  size_t values[IG_GRADIENTS] = {0};
  int64_t counters[IG_GRADIENTS] = {0};
  call->counter_count = 1;
  for (int gradient = 0; gradient < IG_GRADIENTS; gradient++) {
    const ig_gradient_sum *sum = &main->sums[gradient];
    const int64_t planes = call->outputs[gradient]->shape[IG_AXIS_HEAD] * sum->slabs;
    const bool split = gradient == IG_DQ ? main->order.tiles > 1 : main->group_parts > 1;
    if (split || !sum->fused) {
      values[gradient] = ig_workspace_add(&layout, sum->rows, planes * IG_SLAB * sizeof(float));
    }
    counters[gradient] = split ? call->counter_count : 0;
    if (split && !layout.overflowed) call->counter_count += planes * sum->pieces;
  }
  const size_t tickets = ig_workspace_add(&layout, call->counter_count, sizeof *main->tickets);
  main->stats.per_head = main->sums[IG_DQ].rows / IG_WARP_ROWS + call->problem->sequences;
  const size_t stats = ig_workspace_add(&layout, main->stats.per_head,
                                        call->problem->heads_q * sizeof(ig_row_stats));
  char *base = NULL;
  IG_TRY(ig_workspace_claim(&layout, context, query, &base));
  if (query != NULL) return IG_OK;
  main->tickets = (uint32_t *)(base + tickets);
  main->stats.blocks = (ig_row_stats *)(base + stats);
  for (int gradient = 0; gradient < IG_GRADIENTS; gradient++) {
    main->sums[gradient].values = (float *)(base + values[gradient]);
    main->sums[gradient].counters = main->tickets + counters[gradient];
  }
  return IG_OK;
}

static ig_status encode_maps(backward_call *call) {
  const ig_attention *args = &call->problem->args;
  ig_dq_dk_dv_params *main = &call->main;
  const int rows = call->plan.variant->backward_rows;
  IG_TRY(ig_map_rows(&args->q, main->geometry.max_q, rows, &main->q));
  IG_TRY(ig_map_rows(&call->problem->grads.d_o, main->geometry.max_q, rows, &main->d_o));
  IG_TRY(ig_map_rows(&args->k, main->geometry.max_k, IG_KEY_TILE, &main->k));
  IG_TRY(ig_map_rows(&args->v, main->geometry.max_k, IG_KEY_TILE, &main->v));
  for (int gradient = 0; gradient < IG_GRADIENTS; gradient++) {
    if (!main->sums[gradient].fused) continue;
    IG_TRY(ig_map_rows(call->outputs[gradient], longest_of(call, gradient), IG_WARP_ROWS,
                       &main->outputs[gradient]));
  }
  return IG_OK;
}

/* Blocks for a kernel that gives each warp 16 rows of a head at a time. */
static int row_kernel_blocks(const backward_call *call, int gradient) {
  const int64_t units = call->problem->sequences *
                        ig_tiles_for(longest_of(call, gradient), IG_WARP_ROWS) *
                        call->outputs[gradient]->shape[IG_AXIS_HEAD];
  return (int)ig_clamp(ig_tiles_for(units, IG_ROW_KERNEL_THREADS / 32), 1, call->plan.device.sms);
}

static ig_status launch_ograd_dot_o(const backward_call *call) {
  const ig_attention *args = &call->problem->args;
  const ig_attention_grads *grads = &call->problem->grads;
  const ig_ograd_dot_o_params params = {
      .o = args->o,
      .d_o = grads->d_o,
      .lse = args->lse,
      .dq = call->main.sums[IG_DQ].fused ? grads->dq : (ig_tensor){0},
      .stats = call->main.stats,
      .counters = call->main.tickets,
      .counter_count = call->counter_count,
      .geometry = call->plan.geometry,
      .tile_rows = call->plan.variant->backward_rows,
      .vectors = ig_mappable(&args->o)};
  return ig_launch(&call->plan.device, &ig_ograd_dot_o, row_kernel_blocks(call, IG_DQ), &params,
                   IG_AFTER_PREVIOUS);
}

static ig_status launch_convert_dq(const backward_call *call, int gradient) {
  static const char *const names[] = {[IG_DQ] = "dq", [IG_DK] = "dk", [IG_DV] = "dv"};
  ig_note_kernels("convert %s", names[gradient]);
  const ig_convert_dq_params params = {.output = *call->outputs[gradient],
                                       .sum = call->main.sums[gradient],
                                       .geometry = call->plan.geometry,
                                       .of_keys = gradient != IG_DQ,
                                       .tile_rows = call->plan.variant->backward_rows,
                                       .accumulate = call->problem->grads.accumulate};
  return ig_launch(&call->plan.device, &ig_convert_dq, row_kernel_blocks(call, gradient), &params,
                   IG_AFTER_PREVIOUS);
}

ig_status ig_device_backward(const ig_context *context, const ig_attention_problem *problem,
                             size_t *query) {
  const ig_attention_grads *grads = &problem->grads;
  backward_call call = {.problem = problem, .outputs = {&grads->dq, &grads->dk, &grads->dv}};
  IG_TRY(ig_plan_attention(context, problem, &call.plan));
  IG_TRY(ig_require_mappable(&grads->d_o, "d_o"));
  call.main.geometry = call.plan.geometry;
  call.main.scale_log2 = ig_scale_log2(problem->scale);
  IG_TRY(order_work(&call.plan, &call.main));
  for (int gradient = 0; gradient < IG_GRADIENTS; gradient++) {
    call.main.sums[gradient] = describe_sum(&call, gradient);
  }
  IG_TRY(claim_workspace(context, &call, query));
  if (query != NULL) return IG_OK;
  IG_TRY(encode_maps(&call));

  ig_note_kernels("%s", call.plan.variant->name);
  IG_TRY(launch_ograd_dot_o(&call));
  const int64_t items = (int64_t)call.main.order.lanes * call.main.order.tiles;
  IG_TRY(ig_launch(&call.plan.device, kernels[call.plan.variant_index],
                   (int)ig_clamp(items, 1, call.plan.device.sms), &call.main, IG_OVERLAP_PREVIOUS));
  for (int gradient = 0; gradient < IG_GRADIENTS; gradient++) {
    if (!call.main.sums[gradient].fused) IG_TRY(launch_convert_dq(&call, gradient));
  }
  return IG_OK;
}
