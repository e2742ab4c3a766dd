/* A row of the tile table. Kernels only choose their row, and ask VisibleTiles about it. */
#ifndef IG_CORE_ATTENTION_TILE_TABLE_CUH
#define IG_CORE_ATTENTION_TILE_TABLE_CUH

#include "core/attention/planes.cuh"
#include "core/attention/tile_table.h"

namespace ig {

/* Of a word that is not 0. */
IG_DEVICE int count_trailing_zeros(uint32_t bits) {
  return 31 - ptx::count_leading_zeros(bits & (0 - bits));
}

IG_DEVICE uint32_t bit_of(int tile) { return 1U << (tile & (IG_WORD_TILES - 1)); }

/* The bits of a word's tiles that lie in a span. */
IG_DEVICE uint32_t tile_bits(int word, Span tiles) {
  const auto before = [&](int end) {
    const int count = clamp(end - word * IG_WORD_TILES, 0, IG_WORD_TILES);
    return static_cast<uint32_t>((uint64_t{1} << count) - 1);
  };
  return before(tiles.end) & ~before(tiles.begin);
}

/* The last visible tile among some bits of the word that holds `tile`, or else of the words before.
 */
IG_DEVICE int last_visible(const ig_tile_word &word, int tile, uint32_t bits) {
  bits &= word.visible;
  return bits != 0 ? (tile | (IG_WORD_TILES - 1)) - ptx::count_leading_zeros(bits) : word.last;
}

/* The passing tiles that the masks let one owned tile meet. Without words, all of them. */
struct TileRow {
  const ig_tile_word *words;

  /* `own` are the sequence's rows on the side that the items own. */
  static IG_DEVICE TileRow of(const ig_tile_table &table, int sequence, const Rows &own, int head,
                              int own_tile) {
    if (table.words == nullptr) return {};
    auto row = static_cast<uint32_t>(own_tile);
    if (table.shared_block != 0) {
      const uint32_t first = row * table.own_rows;
      const uint32_t block = first / table.shared_block;
      row = 2 * block + (first + table.own_rows > (block + 1) * table.shared_block ? 1 : 0);
    }
    const uint32_t slot = first_slot(table.planes, sequence, own.start);
    return {table.words + row_offset(table.planes, slot, head, row)};
  }

  IG_DEVICE bool shows(int tile) const {
    return words == nullptr || (word_of(tile).visible & bit_of(tile)) != 0;
  }

  /* Some of the tile's scores are hidden. */
  IG_DEVICE bool is_partial(int tile) const {
    return words != nullptr && (word_of(tile).whole & bit_of(tile)) == 0;
  }

  IG_DEVICE int count_before(int tile) const {
    if (words == nullptr) return tile;
    const ig_tile_word &word = word_of(tile);
    return word.before + ptx::count_ones(word.visible & (bit_of(tile) - 1));
  }

  IG_DEVICE int count(Span tiles) const {
    return count_before(tiles.end) - count_before(tiles.begin);
  }

  /* The first from `tile` on. If none comes before `end`, that or a later one. */
  IG_DEVICE int first_from(int tile, int end) const {
    if (words == nullptr) return tile;
    IG_NO_UNROLL for (; tile < end; tile = (tile | kLast) + 1) {
      const uint32_t bits = word_of(tile).visible & ~(bit_of(tile) - 1);
      if (bits != 0) return (tile & ~kLast) + count_trailing_zeros(bits);
    }
    return tile;
  }

  IG_DEVICE const ig_tile_word &word_of(int tile) const {
    return words[static_cast<uint32_t>(tile) / IG_WORD_TILES];
  }

 private:
  static constexpr int kLast = IG_WORD_TILES - 1;
};

}  // namespace ig
#endif
