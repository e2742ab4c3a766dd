/* The last pre-pass of the masks: which pairs of a kernel's tiles they show, and which they show
 * whole. The tables of the two sides agree, since both ask the same cells of the same spans.
 * Warps: a warp makes one row of the table, and each lane looks at the cells under one tile. */
#include "core/attention/block_mask.cuh"
#include "core/attention/row_blocks.cuh"
#include "core/attention/tile_table.cuh"
#include "core/plan/cells.h"

namespace ig {
namespace {

/* One plane of a mask's cells, or of the caller's own blocks. Index 0 is for the table's own side.
 */
struct Plane {
  const uint8_t *bytes; /* NULL: the call has no such mask */
  int64_t strides[2];
  int sizes[2];
  bool has_cells;

  static IG_DEVICE Plane of(const ig_cells &cells, int own_side, const Sequence &sequence,
                            int head) {
    if (cells.bytes == nullptr) return {};
    const int start = cells.side == IG_KEYS ? sequence.k.start : sequence.q.start;
    const uint32_t slot = first_slot(cells.planes, sequence.index, start);
    const bool by_own = cells.side == own_side;
    return {cells.bytes + row_offset(cells.planes, slot, head, 0),
            {by_own ? cells.planes.row_size : 1, by_own ? 1 : cells.planes.row_size},
            {cells.size[own_side], cells.size[1 - own_side]},
            true};
  }

  static IG_DEVICE Plane of(const ig_blocks &blocks, int own_side, SequenceHead head) {
    if (blocks.mask.ndim == 0) return {};
    return {bytes_of(blocks, head),
            {blocks.mask.strides[2 + own_side], blocks.mask.strides[3 - own_side]},
            {blocks.size[own_side], blocks.size[1 - own_side]},
            false};
  }

  /* The IG_CELL bits of some rows by some rows. Neither span is empty. */
  IG_DEVICE int under(Span own, Span passing) const {
    if (bytes == nullptr) return IG_CELL_SHOWS;
    const Span rows = {own.begin / sizes[0], tiles_for(own.end, sizes[0])};
    const Span columns = {passing.begin / sizes[1], tiles_for(passing.end, sizes[1])};
    int bits = 0;
    IG_NO_UNROLL for (int row = rows.begin; row < rows.end; row++) {
      IG_NO_UNROLL for (int column = columns.begin; column < columns.end; column++) {
        const int byte = bytes[row * strides[0] + column * strides[1]];
        const int of_block = byte != 0 ? IG_CELL_SHOWS : IG_CELL_HIDES;
        bits |= has_cells ? byte : of_block;
      }
    }
    return bits;
  }
};

/* The rows that a row of the table stands for. */
IG_DEVICE Span own_span(const ig_tile_table &table, int row, int length) {
  const bool shares = table.shared_block != 0;
  const int64_t size = shares ? table.shared_block : table.own_rows;
  const int64_t first = (shares ? row / 2 : row) * size;
  const int64_t end = first + (shares ? 1 + row % 2 : 1) * size;
  if (row < 0 || first >= length) return {0, 0};
  return {static_cast<int>(first), static_cast<int>(lesser<int64_t>(end, length))};
}

/* The grain is a power of two. */
IG_DEVICE Span widened(Span rows, int grain, int length) {
  return {rows.begin & -grain, lesser((rows.end + grain - 1) & -grain, length)};
}

IG_DEVICE void make_row(const ig_tile_table_params &params, int64_t index) {
  const ig_tile_table &table = params.table;
  const ig_geometry &geometry = params.geometry;
  const int side = params.own_side;
  const PlaneRow place = find_plane_row(table.planes, geometry, side, index);
  const Sequence sequence = params.cells.ranges.bytes != nullptr
                                ? Sequence::find(geometry, place.sequence)
                                : Sequence::longest(geometry, place.sequence);
  const int own_length = side == IG_KEYS ? sequence.k.count : sequence.q.count;
  const Span own = own_span(table, place.row, own_length);
  if (own.size() == 0) return;
  const Span own_grains = widened(own, params.grain[side], own_length);
  const int length = side == IG_KEYS ? sequence.q.count : sequence.k.count;
  const Plane ranges = Plane::of(params.cells.ranges, side, sequence, place.head);
  const Plane blocks = params.cells.blocks.bytes != nullptr
                           ? Plane::of(params.cells.blocks, side, sequence, place.head)
                           : Plane::of(params.blocks, side, {place.sequence, place.head});
  const int words = tiles_for(length, table.passing_rows) / IG_WORD_TILES + 1;
  int before = 0;
  int last = -1;
  IG_NO_UNROLL for (int word = 0; word < words; word++) {
    const int first = (word * IG_WORD_TILES + lane_index()) * table.passing_rows;
    const Span passing = {first, lesser(first + table.passing_rows, length)};
    const Span grains = widened(passing, params.grain[1 - side], length);
    const int in_blocks = passing.size() > 0 ? blocks.under(own_grains, grains) : 0;
    const int in_ranges = (in_blocks & IG_CELL_SHOWS) != 0 ? ranges.under(own, passing) : 0;
    const bool shows = (in_ranges & IG_CELL_SHOWS) != 0;
    const bool hides = ((in_blocks | in_ranges) & IG_CELL_HIDES) != 0;
    const ig_tile_word made = {ptx::ballot(shows), ptx::ballot(shows && !hides), before, last};
    if (lane_index() == 0) table.words[index * table.planes.row_size + word] = made;
    before += ptx::count_ones(made.visible);
    last = last_visible(made, word * IG_WORD_TILES, UINT32_MAX);
  }
}

IG_DEVICE void make_tile_table(const ig_tile_table_params &params) {
  follow_previous_kernel();
  for_few_warp_units(params.table.planes.rows, [&](int64_t index) { make_row(params, index); });
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_make_tile_table, ig_tile_table_params, IG_ROW_KERNEL_THREADS, 1, 0,
          ig::make_tile_table);
