/* Plans and launches the backward for wide heads. */
#include "core/sm90_wide/plan.h"
#include "bwd/common/family.h"
#include "bwd/ograd_dot_o/plan.h"
#include "bwd/sm90_wide/params.h"
#include "core/base/report.h"
#include "core/plan/group_parts.h"

/* Returns the counters to zero: the jobs' tickets, and then the semaphores. */
static int64_t take_part_sums(ig_attention_plan *plan, ig_wide_backward_params *params) {
  ig_wide_params *wide = &params->wide;
  const ig_geometry *geometry = &plan->geometry;
  const int64_t blocks[IG_SIDES] = {
      [IG_QUERIES] = wide->key_stretches.most > 1 ? ig_row_blocks(geometry, IG_QUERIES) : 0,
      [IG_KEYS] = ig_has_parts(&wide->group) ? ig_row_blocks(geometry, IG_KEYS) : 0};
  const int64_t all_blocks[IG_SIDES] = {[IG_QUERIES] = blocks[IG_QUERIES] * geometry->heads_q,
                                        [IG_KEYS] = blocks[IG_KEYS] * geometry->heads_k};
  const int64_t counters =
      IG_WIDE_MOST_JOBS + 2 * (all_blocks[IG_QUERIES] + 2 * all_blocks[IG_KEYS]);
  wide->tickets = ig_plan_take(plan, counters, sizeof *wide->tickets);
  for (int job = 0; job < IG_WIDE_MOST_JOBS && !plan->layout.overflowed; job++) {
    const ig_side side = job == IG_WIDE_DQ ? IG_QUERIES : IG_KEYS;
    const size_t bytes = sizeof(float) * IG_WARP_ROWS * IG_SLAB *
                         wide->slabs[job == IG_WIDE_DV ? IG_VALUE_OPERAND : IG_SCORE_OPERAND];
    params->part_sums[job] = (ig_part_sums){
        ig_plan_take(plan, all_blocks[side], bytes),
        wide->tickets + IG_WIDE_MOST_JOBS + 2 * all_blocks[IG_KEYS] * job, blocks[side]};
  }
  return counters;
}

/* It also stands in for the sm90 family, whose variant the plan then has. */
ig_status ig_backward_sm90_wide(ig_attention_plan *plan, ig_stats_table *stats) {
  const ig_attention_grads *grads = &plan->problem.grads;
  ig_chosen_kernel chosen = ig_choose_kernel(plan, IG_PASS_backward, INT32_MAX);
  const bool is_fitted = ig_choose_fitted(plan, IG_FAMILY_sm90_wide, &chosen);
  const bool stands_in = plan->variant->family != IG_FAMILY_sm90_wide;
  const int step_rows = stands_in ? chosen.rows : IG_WIDE_ROWS;
  const float scale = (float)plan->problem.scale;
  const ig_wide_request requests[IG_WIDE_MOST_JOBS] = {
      {IG_JOB_dk, &grads->dk, scale},
      {IG_JOB_dv, &grads->dv, plan->terms.dropout.keep_scale},
      {IG_JOB_dq, &grads->dq, scale}};
  ig_wide_backward_params params = {
      .wide = {.pack = 1, .group = ig_group_parts_of(plan, step_rows, is_fitted)}};
  ig_wide_params *wide = &params.wide;
  /* The sm90 family adds its splits of dQ one by one, so its stand-in must too. */
  if (is_fitted && !stands_in) wide->key_stretches = ig_stretches_of(plan, IG_QUERIES);
  const int64_t item_heads = ig_tiles_for(wide->group.group_heads, wide->group.most_parts);
  params.first_job =
      plan->geometry.max_k > plan->geometry.max_q * item_heads ? IG_WIDE_DQ : IG_WIDE_DK;
  IG_TRY(ig_wide_plan(plan, IG_WIDE_MOST_JOBS, requests, NULL, wide));
  /* The full tier has no registers for it. */
  wide->sums_both = chosen.tier == IG_TIER_plain &&
                    wide->slabs[IG_SCORE_OPERAND] <= IG_WIDE_RUN / 2 &&
                    wide->slabs[IG_VALUE_OPERAND] <= IG_WIDE_RUN / 2;
  const int64_t counters = take_part_sums(plan, &params);
  ig_ograd_dot_o_params first = {.counters = wide->tickets, .counter_count = counters};
  IG_TRY(ig_ograd_dot_o(plan, chosen.tier, &wide->jobs[IG_WIDE_DQ].table, &first));
  *stats = params.stats = first.stats;
  if (plan->dry) return IG_OK;

  for (ig_side side = 0; side < IG_SIDES; side++) {
    IG_TRY(ig_wide_map(side, IG_SCORE_OPERAND, wide));
    IG_TRY(ig_wide_map(side, IG_VALUE_OPERAND, wide));
  }
  int64_t items = 0;
  for (int i = 0; i < IG_WIDE_MOST_JOBS; i++) items += wide->jobs[i].schedule.most_items;
  ig_note_variant(plan, &chosen);
  if (stands_in) ig_note_kernels("dq apart");
  if (items > plan->device.sms) ig_plan_no_overlap(plan);
  return ig_plan_launch(plan, chosen.kernel, ig_clamp(items, 1, plan->device.sms), &params);
}
