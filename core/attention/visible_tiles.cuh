/* Which tiles and scores a block mask leaves visible. */
#ifndef IG_CORE_ATTENTION_VISIBLE_TILES_CUH
#define IG_CORE_ATTENTION_VISIBLE_TILES_CUH

#include "core/attention/band.cuh"
#include "core/attention/block_mask.h"

namespace ig {

/* Of a word that is not 0. */
IG_DEVICE int count_trailing_zeros(uint32_t bits) {
  return 31 - ptx::count_leading_zeros(bits & (0 - bits));
}

IG_DEVICE uint32_t bit_of(int tile) { return 1U << (tile & (IG_WORD_TILES - 1)); }

/* The last seen tile among some bits of the word that holds `tile`, or else of the words before. */
IG_DEVICE int last_seen(const ig_tile_word &word, int tile, uint32_t bits) {
  bits &= word.seen;
  return bits != 0 ? (tile | (IG_WORD_TILES - 1)) - ptx::count_leading_zeros(bits) : word.last;
}

/* The passing tiles that the block mask lets one owned tile meet. Without words, all of them. */
struct TileRow {
  const ig_tile_word *words;

  static IG_DEVICE TileRow of(const ig_tile_table &table, int sequence, int head, int own_tile) {
    if (table.words == nullptr) return {};
    auto row = static_cast<uint32_t>(own_tile);
    if (table.shared_block != 0) {
      const uint32_t first = row * table.own_rows;
      const uint32_t block = first / table.shared_block;
      row = 2 * block + (first + table.own_rows > (block + 1) * table.shared_block ? 1 : 0);
    }
    return {table.words + sequence * table.sequence_stride + head * table.head_stride +
            int64_t{row} * table.row_words};
  }

  IG_DEVICE bool shows(int tile) const {
    return words == nullptr || (word_of(tile).seen & bit_of(tile)) != 0;
  }

  /* Some of the tile's scores are hidden. */
  IG_DEVICE bool cuts(int tile) const {
    return words != nullptr && (word_of(tile).whole & bit_of(tile)) == 0;
  }

  IG_DEVICE int count_before(int tile) const {
    if (words == nullptr) return tile;
    const ig_tile_word &word = word_of(tile);
    return word.before + ptx::count_ones(word.seen & (bit_of(tile) - 1));
  }

  /* The first from `tile` on. If none comes before `end`, that or a later one. */
  IG_DEVICE int first_from(int tile, int end) const {
    if (words == nullptr) return tile;
    IG_NO_UNROLL for (; tile < end; tile = (tile | kLast) + 1) {
      const uint32_t bits = word_of(tile).seen & ~(bit_of(tile) - 1);
      if (bits != 0) return (tile & ~kLast) + count_trailing_zeros(bits);
    }
    return tile;
  }

  /* The last before `tile`. There is one. */
  IG_DEVICE int last_before(int tile) const {
    if (words == nullptr) return tile - 1;
    return last_seen(word_of(tile), tile, bit_of(tile) - 1);
  }

  /* The same questions about the tiles that the band leaves too. They have no branch, so that
   * their loads are in flight together. */
  IG_DEVICE int count(Span tiles) const {
    return count_before(tiles.end) - count_before(tiles.begin);
  }

  IG_DEVICE int count(const KeyTiles &tiles) const {
    return count_before(tiles.sinks) + count(tiles.band);
  }

  IG_DEVICE int rank_of(const KeyTiles &tiles, int tile) const {
    const int gap = count_before(tiles.band.begin) - count_before(tiles.sinks);
    return count_before(tile) - (tile < tiles.sinks ? 0 : gap);
  }

  IG_DEVICE int last_before(const KeyTiles &tiles, int tile) const {
    tile = last_before(tile);
    return tile >= tiles.sinks && tile < tiles.band.begin ? last_before(tiles.sinks) : tile;
  }

  IG_DEVICE const ig_tile_word &word_of(int tile) const {
    return words[static_cast<uint32_t>(tile) / IG_WORD_TILES];
  }

 private:
  static constexpr int kLast = IG_WORD_TILES - 1;
};

/* The tiles of a range that pass an item, ascending: those of a row, but for a gap. */
struct TileWalk {
  TileRow row;
  Span range, gap;

  static IG_DEVICE TileWalk of(TileRow row, const KeyTiles &tiles, Span ranks) {
    const Span gap = {tiles.sinks, tiles.band.begin};
    if (ranks.size() == 0) return {row, {0, 0}, gap};
    return {row, {tiles.at(ranks.begin), tiles.at(ranks.end - 1) + 1}, gap};
  }

  IG_DEVICE bool goes_on(int tile) const { return tile < range.end; }
  IG_DEVICE int first() const { return from(range.begin); }

  IG_DEVICE int from(int tile) const {
    tile = row.first_from(tile, range.end);
    return gap.holds(tile) ? row.first_from(gap.end, range.end) : tile;
  }
};

/* The query tiles that pass an item that owns keys: the group's heads ascend, and within each its
 * tiles. The table is that of the keys. */
struct GroupWalk {
  struct Stop {
    int head, tile;
  };

  int sequence, own_tile;
  Span heads, tiles;

  static IG_DEVICE GroupWalk of(const ig_geometry &geometry, const Sequence &sequence, int key_head,
                                int own_tile, int own_rows, int passing_rows) {
    const Span tiles = Mask::of(geometry, sequence).query_tiles(own_tile, passing_rows, own_rows);
    const int group = geometry.heads_q / geometry.heads_k;
    const int first = key_head * group;
    return {sequence.index, own_tile, {first, tiles.size() > 0 ? first + group : first}, tiles};
  }

  IG_DEVICE TileRow row(const ig_tile_table &table, int head) const {
    return TileRow::of(table, sequence, head, own_tile);
  }

  IG_DEVICE bool goes_on(Stop stop) const { return stop.head < heads.end; }
  IG_DEVICE Stop first(const ig_tile_table &table) const {
    return after(table, {heads.begin, tiles.begin - 1});
  }

  IG_DEVICE Stop after(const ig_tile_table &table, Stop stop) const {
    if (table.words == nullptr) {
      return stop.tile + 1 < tiles.end ? Stop{stop.head, stop.tile + 1}
                                       : Stop{stop.head + 1, tiles.begin};
    }
    IG_NO_UNROLL for (stop.tile++; goes_on(stop); stop = {stop.head + 1, tiles.begin}) {
      stop.tile = row(table, stop.head).first_from(stop.tile, tiles.end);
      if (stop.tile < tiles.end) break;
    }
    return stop;
  }
};

/* Whether any split of dQ reaches a query's tile. */
IG_DEVICE bool has_splits(const ig_geometry &geometry, const ig_tile_table &table,
                          const Sequence &sequence, int head, int row, int tile_rows) {
  const int tile = row / tile_rows;
  const KeyTiles tiles = Mask::of(geometry, sequence).key_tiles(tile * tile_rows, tile_rows);
  return TileRow::of(table, sequence.index, head, tile).count(tiles) > 0;
}

}  // namespace ig
#endif
