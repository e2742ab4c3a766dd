/* Plans and launches the attention forward. */
#include "core/attention_plan.h"
#include "core/backend.h"
#include "core/report.h"
#include "core/tile_map.h"
#include "core/variants.h"
#include "core/workspace.h"
#include "fwd/forward_params.h"

#define DECLARE(family, dtype, dim, ...) \
  extern const ig_kernel IG_VARIANT_KERNEL(forward, family, dtype, dim);
#define LIST(family, dtype, dim, ...) &IG_VARIANT_KERNEL(forward, family, dtype, dim),
IG_ATTENTION_VARIANTS(DECLARE)
static const ig_kernel *const kernels[] = {IG_ATTENTION_VARIANTS(LIST)};
extern const ig_kernel ig_forward_reset;

static ig_status order_work(const ig_attention_plan *plan, ig_work_order *order) {
  const ig_geometry *geometry = &plan->geometry;
  const int64_t tiles = ig_tiles_for(geometry->max_q, plan->variant->forward_rows);
  int64_t group = 1;
  int64_t last_group = 1;
  if (plan->banded && tiles > 0) {
    group = ig_tiles_for(plan->device.sms / 2, tiles);
    last_group = ig_tiles_for(3 * (int64_t)plan->device.sms, tiles);
  }
  return ig_order_work((int64_t)geometry->sequences * geometry->heads_q, tiles, group, last_group,
                       order);
}

ig_status ig_device_forward(const ig_context *context, const ig_attention_problem *problem,
                            size_t *query) {
  const ig_attention *args = &problem->args;
  ig_attention_plan plan;
  IG_TRY(ig_plan_attention(context, problem, &plan));
  ig_forward_params params = {
      .lse = args->lse, .geometry = plan.geometry, .scale_log2 = ig_scale_log2(problem->scale)};
  IG_TRY(order_work(&plan, &params.order));

  ig_workspace layout = {0};
  ig_workspace_add(&layout, plan.banded, sizeof *params.tickets);
  char *workspace = NULL;
  IG_TRY(ig_workspace_claim(&layout, context, query, &workspace));
  const int64_t items = (int64_t)params.order.lanes * params.order.tiles;
  if (query != NULL || items == 0) return IG_OK;

  const int max_q = plan.geometry.max_q;
  IG_TRY(ig_map_rows(&args->q, max_q, IG_FORWARD_QUERY_BOX, &params.q));
  IG_TRY(ig_map_rows(&args->o, max_q, IG_WARP_ROWS, &params.o));
  IG_TRY(ig_map_rows(&args->k, plan.geometry.max_k, IG_KEY_TILE, &params.k));
  IG_TRY(ig_map_rows(&args->v, plan.geometry.max_k, IG_KEY_TILE, &params.v));

  ig_note_kernels("%s", plan.variant->name);
  if (plan.banded && items > plan.device.sms) {
    params.tickets = (uint32_t *)workspace;
    IG_TRY(ig_launch(&plan.device, &ig_forward_reset, 1, &(ig_forward_reset_params){params.tickets},
                     IG_AFTER_PREVIOUS));
  }
  return ig_launch(&plan.device, kernels[plan.variant_index],
                   (int)ig_clamp(items, 1, plan.device.sms), &params,
                   params.tickets != NULL ? IG_OVERLAP_PREVIOUS : IG_AFTER_PREVIOUS);
}

ig_status ig_device_dropout_mask(const ig_context *context, const ig_attention_problem *problem,
                                 const ig_tensor *keep) {
  (void)problem, (void)keep;
  ig_device device;
  IG_TRY(ig_device_open(context, &device));
  return ig_fail(IG_UNSUPPORTED, "dropout is not served on the GPU");
}
