#include "core/portable/plan.h"

#include "core/plan/tile_table.h"

ig_work_rule ig_portable_rule(const ig_attention_plan *plan, ig_side side, int rows) {
  const ig_geometry *geometry = &plan->geometry;
  const uint32_t resident = 2 * plan->device.sms;
  return (ig_work_rule){
      .side = side,
      .tile_rows = rows,
      .sequence_head_sets = side == IG_KEYS ? geometry->heads_k : geometry->heads_q,
      .tile_steps = 1,
      .most_steps = INT32_MAX,
      .section_steps = plan->banded ? resident / 8 : 0,
      .last_items = plan->banded ? 3 * resident : 0};
}

ig_portable_work ig_portable_work_of(const ig_schedule *schedule, int64_t columns) {
  return (ig_portable_work){*schedule, (int32_t)ig_tiles_for(columns, IG_PORTABLE_CHUNK)};
}

ig_status ig_portable_table(ig_attention_plan *plan, ig_job job, const ig_chosen_kernel *chosen,
                            ig_attention_inputs *inputs) {
  const ig_variant *variant = plan->variant;
  const ig_side side = job == IG_JOB_dk_dv ? IG_KEYS : IG_QUERIES;
  const int step =
      ig_portable_step(job, variant->dtype == IG_F32, variant->dim, chosen->tier, chosen->rows);
  return ig_plan_tile_table(plan, side, chosen->rows, step, &inputs->tables[side]);
}

/* A block for each item lets the GPU balance them. But blocks spread over all multiprocessors
 * before any has two, so max_sms bounds the blocks. */
ig_status ig_portable_launch(ig_attention_plan *plan, const ig_kernel *kernel, int64_t items,
                             const void *params) {
  if (items == 0) return IG_OK;
  int64_t most = plan->sms_are_limited ? plan->device.sms : INT32_MAX;
  /* Where the device shares out the splits, most of the items that might exist do not. */
  if (plan->splits.first_parts != NULL) most = ig_clamp(16 * (int64_t)plan->device.sms, 1, most);
  return ig_plan_launch(plan, kernel, ig_clamp(items, 1, most), params);
}
