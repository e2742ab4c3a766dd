/* The tiles that a work item must visit. An item owns a tile of one side, and the tiles of the
 * other side pass it. Every attention kernel finds those here, in both passes: it puts the band's
 * tiles and a TileRow together, and asks the result. Where there can be no table, the sm90
 * kernels index the band's tiles by rank, which needs no search. */
#ifndef IG_CORE_ATTENTION_VISIBLE_TILES_CUH
#define IG_CORE_ATTENTION_VISIBLE_TILES_CUH

#include "core/attention/band.cuh"
#include "core/attention/tile_table.cuh"

namespace ig {

/* One bit for each of 32 tiles. */
struct TileBits {
  uint32_t visible, partial;
};

/* The tiles of kSide that both the band and the tile table show to one owned tile. A tile is
 * partial if the block mask or the key ranges may hide some of its scores. With a default TileRow
 * there is no table, and the compiler drops all that would read it. */
template <int kSide>
struct VisibleTiles {
  BandTiles in_band;
  TileRow row;

  IG_DEVICE bool has_table() const { return row.words != nullptr; }

  /* These two are for a tile in the band. */
  IG_DEVICE bool shows(int tile) const { return row.shows(tile); }
  IG_DEVICE bool is_partial(int tile) const { return row.is_partial(tile); }

  /* ---- Counting. No load depends on another, so they are in flight together. ---- */

  IG_DEVICE int count() const {
    const int sinks = kSide == IG_KEYS ? row.count_before(in_band.sinks) : 0;
    return sinks + row.count(in_band.band);
  }

  /* Those in a range that is not empty, and that starts and ends with tiles of the band. */
  IG_DEVICE int count(Span range) const {
    return rank_of(range.end - 1) + (shows(range.end - 1) ? 1 : 0) - rank_of(range.begin);
  }

  /* How many come before a tile of the band. */
  IG_DEVICE int rank_of(int tile) const {
    const int gap = row.count_before(in_band.band.begin) - row.count_before(in_band.sinks);
    return row.count_before(tile) - (tile < in_band.sinks ? 0 : gap);
  }

  /* ---- Ascending ---- */

  /* The first from `tile` on. If none comes before `end`, it is `end` or more. */
  IG_DEVICE int first_from(int tile, int end) const {
    tile = row.first_from(tile, end);
    if constexpr (kSide == IG_QUERIES) return tile;
    return in_band.gap().holds(tile) ? row.first_from(in_band.band.begin, end) : tile;
  }

  /* For a caller whose tiles have `tile_rows` of the `rows`, while the table's have `table_rows`.
   * Gives the first rank, from `rank` on, whose tile overlaps a visible tile of the table. There is
   * a table. */
  IG_DEVICE int first_rank_from(int rank, int tile_rows, int rows, int table_rows) const {
    IG_NO_UNROLL for (; rank < in_band.count(); rank++) {
      const int first = in_band.at(rank) * tile_rows;
      const int end = lesser(first + tile_rows, rows);
      if (row.count({first / table_rows, tiles_for(end, table_rows)}) > 0) break;
    }
    return rank;
  }

  /* Tiles 32 * index and on, as far as they lie in `range`. */
  IG_DEVICE TileBits word(int index, Span range) const {
    const uint32_t shown = (tile_bits(index, {0, in_band.sinks}) | tile_bits(index, in_band.band)) &
                           tile_bits(index, range);
    if (!has_table() || shown == 0) return {shown, 0};
    const ig_tile_word &own = row.words[index];
    return {shown & own.visible, ~own.whole};
  }
};

using VisibleKeys = VisibleTiles<IG_KEYS>;
using VisibleQueries = VisibleTiles<IG_QUERIES>;

/* Whether the tile that holds a query sees any key. */
IG_DEVICE bool sees_keys(const ig_geometry &geometry, const ig_tile_table &table,
                         const Sequence &sequence, int head, int row, int tile_rows) {
  const int tile = row / tile_rows;
  const BandTiles in_band = Mask::of(geometry, sequence).key_tiles(tile * tile_rows, tile_rows);
  const TileRow own = TileRow::of(table, sequence.index, sequence.q, head, tile);
  return VisibleKeys{in_band, own}.count() > 0;
}

/* Descends query tiles by a tile table, with one load from it for each 32. It is for a
 * thread whose loads miss L1, and lives in shared memory. `tiles()` gives the VisibleQueries, and
 * is called only for such a load. */
class CachedDescent {
 public:
  template <typename Tiles>
  IG_DEVICE void start(Tiles tiles, int end) {
    word_ = tiles().row.word_of(end);
  }

  template <typename Tiles>
  IG_DEVICE int last_before(Tiles tiles, int tile) {
    const int next = last_visible(word_, tile, bit_of(tile) - 1);
    if ((next ^ tile) >= IG_WORD_TILES) word_ = tiles().row.word_of(next);
    return next;
  }

  /* Of the tile that last_before has just given. */
  IG_DEVICE bool is_partial(int tile) const { return (word_.whole & bit_of(tile)) == 0; }

 private:
  ig_tile_word word_;
};

/* Ascends the query tiles that see a tile of keys, in each head of its GQA group in turn. The table
 * is that of the keys. */
struct GroupAscent {
  struct HeadTile {
    int head, tile;
  };

  int sequence, own_tile;
  Rows keys;
  Span heads, band;

  static IG_DEVICE GroupAscent of(const ig_geometry &geometry, const Sequence &sequence,
                                  int key_head, int own_tile, int own_rows, int passing_rows) {
    const Span band = Mask::of(geometry, sequence).query_tiles(own_tile, passing_rows, own_rows);
    const int group = geometry.heads_q / geometry.heads_k;
    const int first = key_head * group;
    return {sequence.index,
            own_tile,
            sequence.k,
            {first, band.size() > 0 ? first + group : first},
            band};
  }

  IG_DEVICE VisibleQueries tiles(const ig_tile_table &table, int head) const {
    return {{0, band}, TileRow::of(table, sequence, keys, head, own_tile)};
  }

  IG_DEVICE bool goes_on(HeadTile at) const { return at.head < heads.end; }
  IG_DEVICE HeadTile first(const ig_tile_table &table) const {
    return after(table, {heads.begin, band.begin - 1});
  }

  IG_DEVICE HeadTile after(const ig_tile_table &table, HeadTile at) const {
    if (table.words == nullptr) {
      return at.tile + 1 < band.end ? HeadTile{at.head, at.tile + 1}
                                    : HeadTile{at.head + 1, band.begin};
    }
    IG_NO_UNROLL for (at.tile++; goes_on(at); at = {at.head + 1, band.begin}) {
      at.tile = tiles(table, at.head).first_from(at.tile, band.end);
      if (at.tile < band.end) break;
    }
    return at;
  }
};

}  // namespace ig
#endif
