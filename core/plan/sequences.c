#include "core/plan/sequences.h"

#include "core/base/report.h"
#include "core/base/tensor.h"
#include "core/plan/key_splits.h"
#include "core/plan/staging.h"

extern const ig_kernel ig_read_lengths, ig_clear_outside_rows;

bool ig_has_lengths(const ig_attention_problem *problem) {
  const ig_attention *args = &problem->args;
  return problem->packed || ig_present(&args->seqlens_q) || ig_present(&args->seqlens_k) ||
         ig_present(&args->left_pad_q) || ig_present(&args->left_pad_k);
}

static ig_integers integers_of(const ig_tensor *tensor) {
  return (ig_integers){tensor->data, tensor->strides[0], tensor->dtype == IG_I64};
}

ig_lengths ig_lengths_of(const ig_attention_plan *plan) {
  const ig_attention *args = &plan->problem.args;
  return (ig_lengths){
      .offsets = {integers_of(&args->cu_seqlens_q), integers_of(&args->cu_seqlens_k)},
      .left_pads = {integers_of(&args->left_pad_q), integers_of(&args->left_pad_k)},
      .counts = {integers_of(&args->seqlens_q), integers_of(&args->seqlens_k)},
      .pages = ig_pages_of(&plan->problem),
      .faults = plan->faults};
}

int64_t ig_row_blocks_of(const ig_geometry *geometry, ig_side side, int rows) {
  if (geometry->sequences == 0) return 0;
  if (geometry->packed) return geometry->rows[side] / rows + (int64_t)geometry->sequences;
  return geometry->sequences * ig_tiles_for(geometry->rows[side], rows);
}

static ig_status make_schedule(ig_attention_plan *plan, const ig_work_rule *rule,
                               ig_schedule *schedule) {
  const ig_geometry *geometry = &plan->geometry;
  const int64_t sequences = geometry->sequences;
  const int64_t longest = rule->side == IG_QUERIES ? geometry->max_q : geometry->max_k;
  const ig_key_splits *splits = &plan->splits;
  const bool classed = ig_has_lengths(&plan->problem) && !plan->checks_inline;
  const int64_t tiles = ig_tiles_of(rule, longest) * splits->most;
  int64_t all_tiles = sequences * ig_tiles_of(rule, longest);
  if (geometry->packed && classed) {
    all_tiles = ig_clamp(ig_tiles_of(rule, geometry->rows[rule->side]) + sequences, 0, all_tiles);
  }
  if (splits->most > 1) {
    /* Each split of a tile has a part for one query at least, or for one in several such tiles. */
    all_tiles = ig_clamp(all_tiles + splits->most_parts * ig_tiles_of(rule, 1), 0,
                         all_tiles * splits->most);
  }
  /* A class rounds its sequences' tiles up by less than a quarter. */
  if (classed) all_tiles += all_tiles / 4;
  if (rule->sequence_head_sets > 0 && all_tiles > INT32_MAX / rule->sequence_head_sets) {
    return ig_fail(IG_UNSUPPORTED,
                   "attention.q, attention.k: heads times tiles of %d rows must be under 2^31",
                   rule->tile_rows);
  }
  *schedule = (ig_schedule){.sequence_head_sets = rule->sequence_head_sets,
                            .most_items = (uint32_t)all_tiles * rule->sequence_head_sets,
                            .parts = rule->parts,
                            .part_items = rule->part_items};
  if (classed) {
    const int64_t classes = ig_clamp(tiles, 0, ig_clamp(sequences, 0, IG_WORK_CLASSES)) + 1;
    schedule->classes = ig_plan_take(plan, classes, sizeof *schedule->classes);
    schedule->sorted = ig_plan_take(plan, sequences, sizeof *schedule->sorted);
  } else {
    /* Splits go one after another, so that the ones that a sequence lacks come last. */
    ig_work_rule own = *rule;
    if (splits->most > 1) own.last_items = schedule->most_items;
    schedule->order = ig_order_work(&own, (uint32_t)sequences, (uint32_t)tiles);
  }
  return IG_OK;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes the tickets
static ig_status schedule_and_check(ig_attention_plan *plan, int count, const ig_work_rule *rules,
                                    ig_schedule *schedules, uint32_t *tickets) {
  for (int i = 0; i < count; i++) IG_TRY(make_schedule(plan, &rules[i], &schedules[i]));
  if (!ig_has_lengths(&plan->problem)) return IG_OK;
  plan->geometry.table = ig_plan_take(plan, plan->geometry.sequences, sizeof(ig_sequence_rows));
  if (plan->checks_inline) return IG_OK;
  ig_read_lengths_params params = {
      .lengths = ig_lengths_of(plan), .geometry = plan->geometry, .splits = plan->splits};
  params.tickets = tickets;
  for (int i = 0; i < count; i++) {
    params.rules[i] = rules[i];
    params.schedules[i] = schedules[i];
  }
  return ig_plan_launch(plan, &ig_read_lengths, count, &params);
}

ig_status ig_plan_sequences(ig_attention_plan *plan, int count, const ig_work_rule *rules,
                            ig_schedule *schedules, uint32_t *tickets) {
  if (plan->pass == IG_PASS_forward) ig_plan_key_splits(plan, rules);
  return schedule_and_check(plan, count, rules, schedules, tickets);
}

ig_status ig_check_lengths(ig_attention_plan *plan) {
  const ig_work_rule rule = {.side = IG_KEYS, .tile_rows = IG_MAX_SEQLEN};
  ig_schedule unused;
  return schedule_and_check(plan, 1, &rule, &unused, NULL);
}

ig_status ig_clear_outside(ig_attention_plan *plan, const ig_cleared outputs[IG_MOST_CLEARED]) {
  if (plan->geometry.table == NULL || plan->checks_inline) return IG_OK;
  ig_clear_outside_params params = {.geometry = plan->geometry};
  int64_t units = 0;
  for (int i = 0; i < IG_MOST_CLEARED; i++) {
    const ig_tensor *tensor = &outputs[i].tensor;
    if (!ig_present(tensor) || ig_rows_empty(tensor)) continue;
    const int64_t *shape = tensor->shape;
    params.in_vectors[params.count] = outputs[i].value == 0 && ig_rows_in_vectors(tensor);
    params.outputs[params.count++] = outputs[i];
    units += shape[IG_AXIS_BATCH] * ig_tiles_for(shape[IG_AXIS_ROW], 32) * shape[IG_AXIS_HEAD];
  }
  return units == 0 ? IG_OK : ig_plan_launch_rows(plan, &ig_clear_outside_rows, units, &params);
}

ig_cleared ig_cleared_statistic(const ig_tensor *statistic, float value) {
  const int64_t *shape = statistic->shape;
  const int64_t *strides = statistic->strides;
  return (ig_cleared){.tensor = {.data = statistic->data,
                                 .dtype = statistic->dtype,
                                 .ndim = ig_present(statistic) ? 4 : 0,
                                 .shape = {shape[0], shape[2], shape[1], 1},
                                 .strides = {strides[0], strides[2], strides[1]}},
                      .side = IG_QUERIES,
                      .value = value};
}
