/* Plans and launches the forward on Hopper. */
#include "core/base/report.h"
#include "core/plan/sequences.h"
#include "core/plan/tile_table.h"
#include "core/sm90/tile_map.h"
#include "fwd/common/family.h"
#include "fwd/common/tickets.h"
#include "fwd/sm90/params.h"

/* A taller tile is faster, unless much of it would be hidden or past the sequence's end. */
static int most_rows(const ig_geometry *geometry) {
  const int64_t band = (int64_t)geometry->high - geometry->low;
  return band < 4 * (int64_t)IG_KEY_TILE || geometry->max_q <= 2 * IG_KEY_TILE ? IG_KEY_TILE
                                                                               : INT32_MAX;
}

static ig_status encode_maps(const ig_attention *args, ig_sm90_forward_params *params) {
  const ig_geometry *geometry = &params->geometry;
  IG_TRY(ig_map_rows(&args->q, geometry->max_q, IG_FORWARD_QUERY_BOX, &params->q));
  IG_TRY(ig_map_rows(&args->k, geometry->max_k, IG_KEY_TILE, &params->k));
  IG_TRY(ig_map_rows(&args->v, geometry->max_k, IG_KEY_TILE, &params->v));
  if (args->o.dtype == IG_F32) return IG_OK;
  return ig_map_rows(&args->o, geometry->max_q, IG_WARP_ROWS, &params->o);
}

ig_status ig_forward_sm90(ig_attention_plan *plan, const ig_forward_statistics *statistics) {
  const ig_attention *args = &plan->problem.args;
  const ig_chosen_kernel chosen =
      ig_choose_kernel(plan, IG_PASS_forward, most_rows(&plan->geometry));
  const uint32_t sms = plan->device.sms;
  const ig_work_rule rule = {.side = IG_QUERIES,
                             .tile_rows = chosen.rows,
                             .sequence_head_sets = plan->geometry.heads_q,
                             .tile_steps = 1,
                             .most_steps = INT32_MAX,
                             .section_steps = plan->banded ? sms / 2 : 0,
                             .last_items = plan->banded ? 3 * sms : 0};
  ig_sm90_forward_params params = {
      .outputs = {args->o, statistics->lse, statistics->lse_low, statistics->max_logit},
      .sink = statistics->sink,
      .terms = ig_terms_in_tier(plan, chosen.tier),
      .slabs = (int32_t)ig_tiles_for(plan->problem.dim, IG_SLAB),
      .value_slabs = (int32_t)ig_tiles_for(plan->problem.dim_v, IG_SLAB)};
  uint32_t *tickets = ig_plan_tickets(plan);
  IG_TRY(ig_plan_sequences(plan, 1, &rule, &params.schedule, tickets));
  IG_TRY(ig_plan_tile_table(plan, IG_QUERIES, chosen.rows, IG_KEY_TILE, &params.table));
  const uint32_t items = params.schedule.most_items;
  if (plan->dry || items == 0) return IG_OK;

  params.geometry = plan->geometry;
  params.needs_previous = plan->has_launched;
  IG_TRY(encode_maps(args, &params));
  ig_note_variant(plan, chosen.tier);
  IG_TRY(ig_start_tickets(plan, tickets, items, &params.tickets));
  return ig_plan_launch(plan, chosen.kernel, ig_clamp(items, 1, sms), &params);
}
