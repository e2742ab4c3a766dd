#include "core/sm90_wide/plan.h"

#include "core/base/report.h"
#include "core/plan/operands.h"
#include "core/plan/sequences.h"
#include "core/plan/tile_table.h"
#include "core/sm90/tile_map.h"

static bool dots_values(ig_job job) { return job == IG_JOB_dq || job == IG_JOB_dk; }

/* Sets the job's shape, and leaves room for its own rows. */
static ig_work_rule shape_job(const ig_attention_plan *plan, const ig_wide_request *request,
                              ig_wide_params *params, ig_wide_job *job) {
  const ig_geometry *geometry = &plan->geometry;
  const bool both = dots_values(request->job);
  const bool owns_keys = request->job == IG_JOB_dk || request->job == IG_JOB_dv;
  const int own = params->slabs[IG_SCORE_OPERAND] + both * params->slabs[IG_VALUE_OPERAND];
  const int summed = params->slabs[both ? IG_SCORE_OPERAND : IG_VALUE_OPERAND];
  job->tall = !request->has_few_rows && 2 * own <= IG_WIDE_OWN_SLABS;
  job->parts = job->tall && summed > IG_WIDE_RUN ? 2 : 1;
  params->first_own_slab =
      (int32_t)ig_clamp(IG_WIDE_SLABS - (own << job->tall), 0, params->first_own_slab);
  const uint32_t sms = plan->device.sms;
  const int64_t heads = owns_keys ? geometry->heads_k : geometry->heads_q / params->pack;
  const int sum_parts =
      owns_keys ? params->group.most_parts : ig_stretch_tickets(params->key_stretches);
  return (ig_work_rule){
      .side = owns_keys ? IG_KEYS : IG_QUERIES,
      .tile_rows = IG_WIDE_ROWS << job->tall,
      .pack = params->pack,
      .sequence_head_sets = ig_clamp(heads * job->parts * sum_parts, 0, UINT32_MAX),
      .parts = sum_parts,
      .part_items = sms,
      .tile_steps = 1,
      .most_steps = INT32_MAX,
      .section_steps = plan->banded ? sms / 8 : 0,
      .last_items = plan->banded ? 3 * sms / 2 : 0};
}

static int64_t runs_of(const ig_wide_params *params, ig_operand operand) {
  return params->slabs[operand] > IG_WIDE_RUN ? 2 : 1;
}

/* In ping-pong at the products, a consumer's share is one step's product into the accumulator and
 * the next one's scores. The pipeline must hold all of their runs, since the other consumer has yet
 * to use them. Where it cannot, they alternate at the arithmetic instead. */
static ig_ping_pong ping_pong_for(const ig_attention_plan *plan, const ig_wide_params *params,
                                  ig_job kind, const ig_wide_job *job) {
  const int64_t summed = runs_of(params, dots_values(kind) ? IG_SCORE_OPERAND : IG_VALUE_OPERAND);
  if (ig_has_tile_table(&plan->problem) || (!job->tall && summed == 1)) {
    return IG_PING_PONG_none; /* the consumers see different steps */
  }
  const int64_t scored = runs_of(params, IG_SCORE_OPERAND);
  /* These products are too short to hide a load, unless one more run is on its way. */
  int64_t runs = scored + (job->tall ? 1 : summed) + 1;
  if (params->values_are_keys) runs = 2 * scored + 1;
  if (dots_values(kind)) runs = 2 * scored + runs_of(params, IG_VALUE_OPERAND);
  return runs <= params->pipeline_runs ? IG_PING_PONG_products : IG_PING_PONG_arithmetic;
}

/* Where every second run is a long one, the stages alternate in size. */
static int pair_slabs(const ig_wide_params *params) {
  const int keys = params->slabs[IG_SCORE_OPERAND];
  const int values = params->slabs[IG_VALUE_OPERAND];
  if (keys <= 2 * IG_WIDE_RUN)
    return 2 * (int)ig_clamp(keys > values ? keys : values, 1, IG_WIDE_RUN);
  const bool has_even_runs = params->values_are_keys || values > IG_WIDE_RUN;
  return IG_WIDE_LONG_RUN + (has_even_runs ? IG_WIDE_RUN : IG_WIDE_LONG_RUN);
}

ig_status ig_wide_plan(ig_attention_plan *plan, int count, const ig_wide_request *requests,
                       uint32_t *tickets, ig_wide_params *params) {
  params->slabs[IG_SCORE_OPERAND] = (int32_t)ig_tiles_for(plan->problem.dim, IG_SLAB);
  params->slabs[IG_VALUE_OPERAND] = (int32_t)ig_tiles_for(plan->problem.dim_v, IG_SLAB);
  params->first_own_slab = IG_WIDE_SLABS;
  ig_work_rule rules[IG_WIDE_MOST_JOBS] = {0};
  ig_schedule schedules[IG_WIDE_MOST_JOBS];
  for (int i = 0; i < count; i++)
    rules[i] = shape_job(plan, &requests[i], params, &params->jobs[i]);
  params->pair_slabs = pair_slabs(params);
  params->pipeline_runs =
      (int32_t)ig_clamp(2 * params->first_own_slab / params->pair_slabs, 0, IG_WIDE_MOST_RUNS);
  IG_TRY(ig_plan_sequences(plan, count, rules, schedules, tickets));
  params->inputs = ig_inputs_of(plan);
  for (int i = 0; i < count; i++) {
    ig_wide_job *job = &params->jobs[i];
    job->schedule = schedules[i];
    job->ping_pong = ping_pong_for(plan, params, requests[i].job, job);
    job->output =
        ig_output_of(requests[i].output, requests[i].scale, plan->problem.grads.accumulate);
    if (i > 0 && rules[i].side == rules[i - 1].side) {
      job->table = job[-1].table;
    } else {
      IG_TRY(ig_plan_tile_table(plan, rules[i].side, IG_WIDE_ROWS, IG_WIDE_ROWS, &job->table));
    }
  }
  return IG_OK;
}

ig_status ig_wide_map(ig_side side, ig_operand operand, ig_wide_params *params) {
  const ig_geometry *geometry = &params->inputs.geometry;
  return ig_map_rows(&params->inputs.operands[side][operand],
                     side == IG_KEYS ? geometry->max_k : geometry->max_q, IG_WIDE_ROWS,
                     &params->maps[side][operand]);
}
