#include "core/plan/group_parts.h"

int64_t ig_most_query_tiles(const ig_geometry *geometry, int tile_rows, int64_t query_tiles) {
  const int64_t band = (int64_t)geometry->high - geometry->low + IG_KEY_TILE;
  const int64_t all = ig_clamp(query_tiles, 1, INT32_MAX);
  if (geometry->sink_keys > 0) return all;
  return ig_clamp(ig_tiles_for(band, tile_rows) + 1, 1, all);
}

/* The heads of an item decide the order of dK and dV, so they must follow from its own sequence.
 * Only the device may know that one's length, so it gets the answer for every length. */
ig_group_parts ig_group_parts_of(const ig_attention_plan *plan, int tile_rows, int most_heads) {
  const ig_geometry *geometry = &plan->geometry;
  /* Under a mask the mean item has half the steps, so the sm90 family's may take a pair of heads.
   */
  const bool takes_pairs = plan->variant->family == IG_FAMILY_sm90 && plan->banded;
  ig_group_parts parts = {
      .group_heads = geometry->heads_q > 0 ? geometry->heads_q / geometry->heads_k : 1,
      .tile_bits = __builtin_ctz((unsigned)tile_rows)};
  int64_t heads = ig_clamp(parts.group_heads, 1, most_heads);
  for (int query_tiles = 0; query_tiles <= IG_MOST_TILES; query_tiles++) {
    if (heads > 1) {
      const int64_t steps = ig_most_query_tiles(geometry, tile_rows, query_tiles);
      heads = ig_clamp(IG_ITEM_STEPS / steps, takes_pairs && steps <= IG_ITEM_STEPS ? 2 : 1, heads);
      heads = ig_tiles_for(parts.group_heads, ig_tiles_for(parts.group_heads, heads));
    }
    parts.item_heads[query_tiles] = (uint8_t)heads;
  }
  const int64_t longest = ig_clamp(ig_tiles_for(geometry->max_q, tile_rows), 0, IG_MOST_TILES);
  parts.most_parts = (int32_t)ig_tiles_for(parts.group_heads, parts.item_heads[longest]);
  return parts;
}
