/* The block mask's pre-pass: which pairs of a kernel's tiles it shows, and which it shows whole.
 * Warps: a warp makes one row of the table, and each lane looks at the blocks under one tile. */
#include "core/attention/row_blocks.cuh"
#include "core/attention/tile_table.cuh"

namespace ig {
namespace {

IG_DEVICE Span blocks_under(int tile, int tile_rows, int length, int block_rows) {
  const int first = tile * tile_rows;
  if (first >= length) return {0, 0};
  return {first / block_rows, tiles_for(lesser(first + tile_rows, length), block_rows)};
}

IG_DEVICE Span own_blocks(const ig_tile_table_params &params, int row) {
  const int size = params.blocks.size[params.own_side];
  if (params.table.shared_block == 0) {
    return blocks_under(row, params.table.own_rows, params.own_length, size);
  }
  return {row / 2, lesser((row + 1) / 2 + 1, tiles_for(params.own_length, size))};
}

IG_DEVICE void make_row(const ig_tile_table_params &params, int64_t index) {
  const ig_tensor &mask = params.blocks.mask;
  const bool of_keys = params.own_side == IG_KEYS;
  const int64_t plane = index / params.plane_rows;
  const auto *blocks = static_cast<const uint8_t *>(mask.data) +
                       plane / mask.shape[1] * mask.strides[0] +
                       plane % mask.shape[1] * mask.strides[1];
  const int64_t own_stride = mask.strides[of_keys ? 3 : 2];
  const int64_t passing_stride = mask.strides[of_keys ? 2 : 3];
  const Span own = own_blocks(params, static_cast<int>(index - plane * params.plane_rows));
  int before = 0;
  int last = -1;
  IG_NO_UNROLL for (int word = 0; word < params.table.row_words; word++) {
    const Span passing =
        blocks_under(word * IG_WORD_TILES + lane_index(), params.table.passing_rows,
                     params.passing_length, params.blocks.size[of_keys ? IG_QUERIES : IG_KEYS]);
    bool shows = false;
    bool hides = false;
    IG_NO_UNROLL for (int row = own.begin; row < own.end && !(shows && hides); row++) {
      for (int column = passing.begin; column < passing.end; column++) {
        const bool visible = blocks[row * own_stride + column * passing_stride] != 0;
        shows |= visible;
        hides |= !visible;
      }
    }
    const ig_tile_word made = {ptx::ballot(shows), ptx::ballot(shows && !hides), before, last};
    if (lane_index() == 0) params.table.words[index * params.table.row_words + word] = made;
    before += ptx::count_ones(made.visible);
    last = last_visible(made, word * IG_WORD_TILES, UINT32_MAX);
  }
}

IG_DEVICE void make_tile_table(const ig_tile_table_params &params) {
  follow_previous_kernel();
  for_warp_units(params.table_rows, [&](int64_t index) { make_row(params, index); });
}

}  // namespace
}  // namespace ig

IG_KERNEL(ig_make_tile_table, ig_tile_table_params, IG_ROW_KERNEL_THREADS, 1, 0,
          ig::make_tile_table);
