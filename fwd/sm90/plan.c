/* Plans and launches the forward on Hopper. */
#include <math.h>

#include "core/base/report.h"
#include "core/plan/key_splits.h"
#include "core/plan/staging.h"
#include "core/plan/tile_table.h"
#include "core/sm90/tile_map.h"
#include "fwd/common/family.h"
#include "fwd/common/tickets.h"
#include "fwd/sm90/params.h"

/* The items that the busiest multiprocessor takes, as a share of the longest. */
static double busiest(const ig_attention_plan *plan, ig_packing packing, int consumers) {
  const ig_geometry *geometry = &plan->geometry;
  const int head_sets = geometry->heads_q / packing.heads;
  const int64_t tiles = ig_tiles_for(geometry->max_q, (int64_t)consumers * packing.queries);
  const double each =
      (double)geometry->sequences * head_sets * (double)tiles / plan->device.all_sms;
  return plan->banded ? fmax(1, each / 2) : ceil(each);
}

/* A taller tile is faster, unless much of it would be hidden or past the sequence's end, or it
 * leaves multiprocessors idle. */
static int most_rows(ig_attention_plan *plan, ig_packing packing) {
  const ig_geometry *geometry = &plan->geometry;
  if (ig_has_blocks_of_64(&plan->problem) && packing.heads == 1 && !plan->problem.paged) {
    return IG_CELL;
  }
  const int64_t band = (int64_t)geometry->high - geometry->low;
  const int64_t rows = (int64_t)geometry->max_q * packing.heads;
  if (band < 4 * (int64_t)IG_KEY_TILE || rows <= 2 * (int64_t)IG_KEY_TILE) return IG_KEY_TILE;
  const double tall_time = 1.3; /* of an item, over that of two consumers */
  const bool leaves_idle = plan->variant->dim == IG_SLAB &&
                           tall_time * busiest(plan, packing, 3) > busiest(plan, packing, 2);
  return leaves_idle && ig_has_whole_gpu(plan) ? IG_KEY_TILE : INT32_MAX;
}

static int64_t usual_queries(const ig_geometry *geometry) {
  if (!geometry->packed) return geometry->max_q;
  return ig_tiles_for(geometry->rows[IG_QUERIES], ig_clamp(geometry->sequences, 1, INT32_MAX));
}

/* The greatest divisor of the group that needs hardly more consumers than any other. */
static ig_packing packing_of(int group, int64_t queries) {
  int best = 1;
  int64_t fewest = INT64_MAX;
  for (int heads = 1; heads <= group && heads <= IG_FORWARD_CONSUMER_ROWS; heads++) {
    if (group % heads != 0) continue;
    const int64_t consumers =
        group / heads * ig_tiles_for(queries, IG_FORWARD_CONSUMER_ROWS / heads);
    if (consumers < fewest) fewest = consumers;
    if (consumers <= fewest + fewest / 8) best = heads;
  }
  const int each = IG_FORWARD_CONSUMER_ROWS / best;
  return (ig_packing){best, each, (int32_t)ig_tiles_for(1 << IG_PACKING_BITS, each)};
}

/* A head's last tile is partly empty, and packed heads fill it. But their O cannot leave in boxes,
 * so that must save a tenth of the items. */
static bool fills_tiles(const ig_attention_plan *plan, ig_packing packing, int64_t queries) {
  /* A tile table decides the tiles itself, and a mean says little of sequences far above it. */
  if (ig_has_tile_table(&plan->problem) || plan->geometry.max_q > 2 * queries) return false;
  const int rows = ig_choose_kernel(plan, IG_PASS_forward, IG_KEY_TILE).rows;
  const int64_t items =
      ig_tiles_for(queries, (int64_t)(rows / IG_FORWARD_CONSUMER_ROWS) * packing.queries);
  return 10 * items <= 9 * ig_tiles_for(queries, rows) * packing.heads;
}

static ig_packing choose_packing(const ig_attention_plan *plan) {
  const int64_t queries = usual_queries(&plan->geometry);
  const ig_packing whole = packing_of(ig_packable_heads(&plan->problem), queries);
  if (fills_tiles(plan, whole, queries)) return whole;
  return packing_of(ig_heads_to_pack(&plan->problem), queries);
}

static ig_status encode_maps(const ig_attention_plan *plan, ig_sm90_forward_params *params) {
  const ig_attention *args = &plan->problem.args;
  const int longest = plan->geometry.max_q;
  IG_TRY(
      ig_map_heads(&args->q, longest, params->packing.queries, params->packing.heads, &params->q));
  IG_TRY(ig_map_keys(plan, &args->k, params->key_box_rows, &params->keys[IG_SCORE_OPERAND]));
  if (params->values_transposed) {
    const ig_tensor by_key = ig_transposed(args->v);
    IG_TRY(ig_map_whole(&by_key, plan->variant->dim, &params->keys[IG_VALUE_OPERAND]));
  } else {
    IG_TRY(ig_map_keys(plan, &args->v, params->key_box_rows, &params->keys[IG_VALUE_OPERAND]));
  }
  params->has_o_map = args->o.dtype != IG_F32 && params->packing.heads == 1;
  if (!params->has_o_map) return IG_OK;
  return ig_map_rows(&args->o, longest, IG_WARP_ROWS, &params->o);
}

ig_status ig_forward_sm90(ig_attention_plan *plan) {
  const ig_attention_problem *problem = &plan->problem;
  const ig_packing packing = choose_packing(plan);
  ig_chosen_kernel chosen = ig_choose_kernel(plan, IG_PASS_forward, most_rows(plan, packing));
  ig_choose_fitted(plan, IG_FAMILY_sm90, &chosen);
  const bool by_cells = chosen.rows == IG_CELL;
  const int consumers = by_cells ? 2 : chosen.rows / IG_FORWARD_CONSUMER_ROWS;
  const int tile_keys =
      by_cells || plan->variant->family == IG_FAMILY_sm90_wide ? IG_CELL : IG_KEY_TILE;
  const uint32_t sms = plan->device.sms;
  const ig_work_rule rule = {.side = IG_QUERIES,
                             .tile_rows = consumers * packing.queries,
                             .sequence_head_sets = plan->geometry.heads_q / packing.heads,
                             .tile_steps = 1,
                             .most_steps = INT32_MAX,
                             .section_steps = plan->banded ? sms / 2 : 0,
                             .last_items = plan->banded ? 3 * sms : 0};
  ig_sm90_forward_params params = {.outputs = ig_forward_outputs_of(plan),
                                   .packing = packing,
                                   .slabs = {(int32_t)ig_tiles_for(problem->dim, IG_SLAB),
                                             (int32_t)ig_tiles_for(problem->dim_v, IG_SLAB)},
                                   .key_box_rows = ig_key_box_rows(problem, tile_keys),
                                   .values_transposed = ig_takes_transposed_values(plan)};
  uint32_t *tickets = ig_plan_tickets(plan);
  IG_TRY(ig_plan_sequences(plan, 1, &rule, &params.schedule, tickets));
  IG_TRY(ig_plan_tile_table(plan, IG_QUERIES, by_cells ? IG_CELL : rule.tile_rows, tile_keys,
                            &params.table));
  const uint32_t items = params.schedule.most_items;
  if (plan->dry || items == 0) return IG_OK;

  params.geometry = plan->geometry;
  params.terms = ig_terms_in_tier(plan, chosen.tier);
  params.splits = plan->splits;
  params.check = ig_inline_check_of(plan);
  params.key_loaders = params.key_box_rows < tile_keys / 2 ? 2 : 1;
  params.may_stream_keys = ig_may_stream_keys(problem, packing.heads);
  /* A few blocks wait for memory's latency. More are bound by its rate, and prefetching slows them.
   */
  if (params.may_stream_keys && !problem->paged && !params.values_transposed && items <= sms / 2) {
    params.prefetched_steps = 2;
  }
  params.needs_previous = plan->next_overlaps;
  IG_TRY(encode_maps(plan, &params));
  ig_note_variant(plan, &chosen);
  if (by_cells) ig_note_kernels("by cells");
  if (packing.heads > 1) ig_note_kernels("pack %d heads", packing.heads);
  IG_TRY(ig_start_tickets(plan, tickets, items, &params.tickets));
  return ig_plan_launch(plan, chosen.kernel, ig_clamp(items, 1, sms), &params);
}
