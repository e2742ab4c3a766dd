/* The band: the keys that a query sees under no mask, a causal one or a window with sink tokens,
 * and the tiles that follow from that. Kernels ask core/attention/visibility.cuh and
 * core/attention/visible_tiles.cuh, which add the masks on the device. */
#ifndef IG_CORE_ATTENTION_BAND_CUH
#define IG_CORE_ATTENTION_BAND_CUH

#include "core/attention/sequence.cuh"

namespace ig {

/* The tiles that the band shows to some rows: the first `sinks` tiles, then `band`. Only tiles of
 * keys have sinks. A tile's rank is its place in that list. */
struct BandTiles {
  int sinks;
  Span band;

  IG_DEVICE int count() const { return sinks + band.size(); }
  IG_DEVICE int at(int rank) const { return rank < sinks ? rank : rank - sinks + band.begin; }

  /* The hidden tiles between the sinks and the band. */
  IG_DEVICE Span gap() const { return {sinks, band.begin}; }

  /* From the first tile with one of these ranks to the last. */
  IG_DEVICE Span range_of(Span ranks) const {
    if (ranks.size() == 0) return {0, 0};
    return {at(ranks.begin), at(ranks.end - 1) + 1};
  }

  /* How many come before any tile. */
  IG_DEVICE int count_before(int tile) const {
    return lesser(tile, sinks) + clamp(tile - band.begin, 0, band.size());
  }

  /* The ranks of those among some keys, which start and end at the borders of tiles. */
  IG_DEVICE Span ranks_of(Span keys, int tile_keys) const {
    return {count_before(tiles_for(keys.begin, tile_keys)),
            count_before(tiles_for(keys.end, tile_keys))};
  }
};

/* One sequence's band. key_tiles and query_tiles agree: each lists a pair of tiles exactly if one
 * of its queries sees one of its keys. The ordered sums rely on that. */
struct Mask {
  int queries, keys;
  int low, high, sink_keys;
  bool has_window; /* so that `low` may hide keys */

  static IG_DEVICE Mask of(const ig_geometry &geometry, const Sequence &sequence) {
    const int queries = sequence.q.count;
    const int keys = sequence.k.count;
    const int offset = geometry.bottom_right != 0 ? keys - queries : 0;
    return {queries,
            keys,
            geometry.low + offset,
            geometry.high + offset,
            geometry.sink_keys,
            geometry.low != -IG_NO_BOUND};
  }

  IG_DEVICE int key_end(int query) const { return clamp(query + high + 1, 0, keys); }
  IG_DEVICE Span band_keys(int query) const { return {greater(query + low, 0), key_end(query)}; }
  IG_DEVICE int sink_end(int query) const { return lesser(sink_keys, key_end(query)); }

  /* Each of these queries has each of these keys within its band. */
  IG_DEVICE bool band_holds(Span some_queries, Span some_keys) const {
    return some_keys.end - 1 - some_queries.begin <= high &&
           some_keys.begin - (some_queries.end - 1) >= low;
  }

  IG_DEVICE Span queries_of(int key) const {
    const int end = key < sink_keys ? queries : clamp(key - low + 1, 0, queries);
    return {greater(key - high, 0), key < keys ? end : 0};
  }

  IG_DEVICE BandTiles key_tiles(int first_query, int query_count,
                                int tile_keys = IG_KEY_TILE) const {
    const int last = lesser(first_query + query_count, queries) - 1;
    const Span band = {band_keys(first_query).begin, key_end(last)};
    const int sinks = tiles_for(sink_end(last), tile_keys);
    if (band.size() == 0) return {sinks, {sinks, sinks}};
    return {sinks, {greater(band.begin / tile_keys, sinks), tiles_for(band.end, tile_keys)}};
  }

  /* Tiles of `tile_rows` queries that see a key tile. */
  IG_DEVICE Span query_tiles(int key_tile, int tile_rows, int tile_keys = IG_KEY_TILE) const {
    const int first = key_tile * tile_keys;
    const int last = lesser(first + tile_keys, keys) - 1;
    const Span seen = {queries_of(first).begin,
                       greater(queries_of(first).end, queries_of(last).end)};
    if (seen.size() == 0) return {0, 0};
    return {seen.begin / tile_rows, tiles_for(seen.end, tile_rows)};
  }

  /* The key tiles in which all these queries see every key, so that they need no masking. */
  IG_DEVICE Span unmasked_key_tiles(int first_query, int query_count,
                                    int tile_keys = IG_KEY_TILE) const {
    return {tiles_for(band_keys(first_query + query_count - 1).begin, tile_keys),
            key_end(first_query) / tile_keys};
  }

  /* The query tiles in which every existing query sees all these keys. */
  IG_DEVICE Span unmasked_query_tiles(int first_key, int key_count, int tile_rows) const {
    const int last_key = first_key + key_count - 1;
    if (last_key >= keys) return {0, 0};
    return {tiles_for(queries_of(last_key).begin, tile_rows),
            greater(first_key - low + 1, 0) / tile_rows};
  }
};

}  // namespace ig
#endif
