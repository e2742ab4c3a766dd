/* The first pre-pass of key ranges: whether they show some scores of each cell, and hide some.
 * Warps: a warp makes the cells of some keys, 32 at a time. The lanes share out the keys. */
#include "core/attention/key_ranges.cuh"
#include "core/attention/row_blocks.cuh"
#include "core/attention/tile_table.cuh"
#include "core/plan/cells.h"

namespace ig {
namespace {

/* A bit for each of 32 cells: one of its queries sees the key, and all do by one range. */
struct CellBits {
  uint32_t some, all;
};

IG_DEVICE CellBits cells_of_key(const ig_range_cells_params &params, HeadRanges head, int key,
                                int queries, int word) {
  const int size = params.cells.size[IG_QUERIES];
  const int shift = count_trailing_zeros(size);
  CellBits bits = {0, 0};
  IG_NO_UNROLL for (int which = 0; which < params.ranges.count; which++) {
    Span seen = head.queries_of(params.ranges, key, which);
    seen.end = lesser(seen.end, queries);
    if (seen.size() == 0) continue;
    const int end = (seen.end + size - 1) >> shift;
    bits.some |= tile_bits(word, {seen.begin >> shift, end});
    bits.all |= tile_bits(
        word, {(seen.begin + size - 1) >> shift, seen.end == queries ? end : seen.end >> shift});
  }
  return bits;
}

IG_DEVICE void make_row(const ig_range_cells_params &params, int64_t index) {
  const ig_cells &cells = params.cells;
  const PlaneRow place = find_plane_row(cells.planes, params.geometry, IG_KEYS, index);
  const Sequence sequence = Sequence::find(params.geometry, place.sequence);
  const int size = cells.size[IG_KEYS];
  if (!Span{0, tiles_for(sequence.k.count, size)}.holds(place.row)) return;
  const Span keys = {place.row * size, lesser((place.row + 1) * size, sequence.k.count)};
  const HeadRanges head = HeadRanges::of(params.ranges, sequence, place.head);
  const int count = tiles_for(sequence.q.count, cells.size[IG_QUERIES]);
  const int lane = lane_index();
  IG_NO_UNROLL for (int word = 0; word * kWarpSize < count; word++) {
    uint32_t shows = 0;
    uint32_t hides = 0;
    IG_NO_UNROLL for (int key = keys.begin + lane; key < keys.end; key += kWarpSize) {
      const CellBits own = cells_of_key(params, head, key, sequence.q.count, word);
      shows |= own.some;
      hides |= ~own.all;
    }
    const uint32_t byte = (warp_or(shows) >> lane & 1U) * IG_CELL_SHOWS +
                          (warp_or(hides) >> lane & 1U) * IG_CELL_HIDES;
    const int cell = word * kWarpSize + lane;
    if (cell < count)
      cells.bytes[index * cells.planes.row_size + cell] = static_cast<uint8_t>(byte);
  }
}

IG_DEVICE void make_range_cells(const ig_range_cells_params &params) {
  follow_previous_kernel();
  for_few_warp_units(params.cells.planes.rows, [&](int64_t index) { make_row(params, index); });
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_make_range_cells, ig_range_cells_params, IG_ROW_KERNEL_THREADS, 1, 0,
          ig::make_range_cells);
