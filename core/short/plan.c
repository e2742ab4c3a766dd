#include "core/short/plan.h"

#include "core/base/report.h"
#include "core/plan/sequences.h"

static bool has_options(const ig_attention_plan *plan, ig_tier tier) {
  if (tier == IG_TIER_biased) return ig_has_only_bias(plan);
  return tier == IG_TIER_full ||
         (ig_options_of(plan, plan->pass) == 0 &&
          ig_choose_kernel(plan, plan->pass, INT32_MAX).tier == IG_TIER_plain);
}

const ig_short_kernel *ig_choose_short(const ig_attention_plan *plan,
                                       const ig_short_kernel *kernels) {
  const ig_attention_problem *problem = &plan->problem;
  const ig_geometry *geometry = &plan->geometry;
  if (geometry->max_q == 0 || geometry->max_k == 0 || geometry->sequences == 0 ||
      geometry->heads_q == 0 || problem->paged || ig_has_tile_table(problem)) {
    return NULL;
  }
  for (const ig_short_kernel *row = kernels; row->kernel != NULL; row++) {
    const bool holds =
        row->width == 0 || (problem->dim <= row->width && problem->dim_v <= row->width);
    if (row->dtype == problem->args.q.dtype && holds && has_options(plan, row->tier)) return row;
  }
  return NULL;
}

/* An odd count of 16 bytes puts eight neighbouring rows in different banks. */
ig_short_tile ig_add_short_tile(ig_block_size *size, int64_t rows, int64_t columns) {
  const ig_short_tile tile = {size->shared_bytes / 2, (int32_t)ig_tiles_for(columns, 16) * 16 + 8};
  size->shared_bytes += 2 * tile.pitch * (int)ig_tiles_for(rows, 16) * 16;
  return tile;
}

void ig_note_short(const ig_attention_plan *plan) {
  if (plan->dry) return;
  const ig_chosen_kernel chosen = ig_choose_kernel(plan, plan->pass, INT32_MAX);
  ig_note_variant(plan, &chosen);
  ig_note_kernels("short");
}

ig_status ig_plan_short_sequences(ig_attention_plan *plan) {
  const ig_work_rule rule = {.side = IG_QUERIES,
                             .tile_rows = plan->geometry.max_q,
                             .sequence_head_sets = plan->geometry.heads_k};
  ig_schedule unused;
  return ig_plan_sequences(plan, 1, &rule, &unused, NULL);
}
