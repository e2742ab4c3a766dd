#include "core/plan/group_parts.h"

#include "core/plan/sequences.h"
#include "core/plan/tile_table.h"

/* A window's items are alike and many, so a pair may outlast IG_ITEM_STEPS. */
enum { PAIRED_WINDOW_TILES = 24 };

int64_t ig_most_query_tiles(const ig_geometry *geometry, int tile_rows, int64_t query_tiles) {
  const int64_t band = (int64_t)geometry->high - geometry->low + IG_KEY_TILE;
  const int64_t all = ig_clamp(query_tiles, 1, INT32_MAX);
  if (geometry->sink_keys > 0) return all;
  return ig_clamp(ig_tiles_for(band, tile_rows) + 1, 1, all);
}

ig_stretches ig_stretches_of(const ig_attention_plan *plan, ig_side side) {
  const ig_geometry *geometry = &plan->geometry;
  const int own = side == IG_KEYS ? geometry->max_k : geometry->max_q;
  const int passing = side == IG_KEYS ? geometry->max_q : geometry->max_k;
  if (plan->banded) return (ig_stretches){0};
  if (!ig_has_lengths(&plan->problem))
    return (ig_stretches){.most = ig_stretches_for(own, passing)};
  const int most = ig_stretches_for(0, passing);
  return (ig_stretches){most, most > 1 && own > IG_LEAST_STRETCH / IG_STRETCH_OVER_OWN};
}

/* The heads of an item decide the order of dK and dV, so they must follow from its own sequence.
 * Only the device may know that one's length, so it gets the answer for every length. */
ig_group_parts ig_group_parts_of(const ig_attention_plan *plan, int tile_rows,
                                 bool takes_stretches) {
  const ig_geometry *geometry = &plan->geometry;
  const bool is_sm90 = plan->variant->family == IG_FAMILY_sm90;
  /* With a tile table each head meets its own query tiles. */
  const int most_heads = is_sm90 && ig_has_tile_table(&plan->problem) ? 1 : IG_ITEM_STEPS;
  /* A window's key tiles all meet about as many query tiles, so all take pairs or none does. */
  const bool has_window = is_sm90 && plan->problem.args.mask == IG_MASK_WINDOW;
  ig_group_parts parts = {
      .group_heads = geometry->heads_q > 0 ? geometry->heads_q / geometry->heads_k : 1,
      .tile_bits = __builtin_ctz((unsigned)tile_rows),
      .has_pairs = is_sm90 && most_heads > 1 && plan->problem.args.mask == IG_MASK_CAUSAL};
  int64_t heads = ig_clamp(parts.group_heads, 1, most_heads);
  for (int query_tiles = 0; query_tiles <= IG_MOST_TILES; query_tiles++) {
    if (heads > 1) {
      const int64_t steps = ig_most_query_tiles(geometry, tile_rows, query_tiles);
      heads = ig_clamp(IG_ITEM_STEPS / steps, has_window && steps <= PAIRED_WINDOW_TILES ? 2 : 1,
                       heads);
      heads = ig_tiles_for(parts.group_heads, ig_tiles_for(parts.group_heads, heads));
    }
    parts.item_heads[query_tiles] = (uint8_t)heads;
  }
  const int64_t longest = ig_clamp(ig_tiles_for(geometry->max_q, tile_rows), 0, IG_MOST_TILES);
  parts.most_parts = (int32_t)ig_tiles_for(parts.group_heads, parts.item_heads[longest]);
  if (takes_stretches && parts.group_heads == 1) {
    parts.stretches = ig_stretches_of(plan, IG_KEYS);
    parts.most_parts = ig_stretch_tickets(parts.stretches);
  }
  return parts;
}
