#include "drivers/bench/blocks.h"

#include <err.h>
#include <math.h>

#include "drivers/bench/options.h"
#include "support/memory.h"
#include "support/random.h"

static bench_blocks empty_blocks(int64_t rows, int32_t size) {
  const int64_t count = (rows + size - 1) / size;
  return (bench_blocks){ig_tensor4(igh_calloc(count * count, 1), IG_U8, 1, 1, count, count), size};
}

/* The diagonal is always shown, so that every row sees a key. */
static bench_blocks random_blocks(const bench_row *row) {
  const bench_blocks blocks = empty_blocks(row->seq, (int32_t)row->block);
  const int64_t count = blocks.mask.shape[2];
  igh_random random = {1};
  for (int64_t i = 0; i < count * count; i++)
    ((uint8_t *)blocks.mask.data)[i] = igh_random_uniform(&random) < 0.25 || i / count == i % count;
  return blocks;
}

/* The rows past the canvas are text. */
static bench_blocks sliding_tiles(const bench_row *row) {
  ig_canvas canvas = {.size = sizeof canvas};
  int64_t window[3];
  int axes = 0;
  int64_t tokens = 1;
  for (int axis = 0; axis < 3; axis++) {
    canvas.extent[axis] = bench_axis_of(row->canvas, axis);
    canvas.tile[axis] = bench_axis_of(row->tile, axis);
    window[axis] = bench_axis_of(row->span, axis);
    if (canvas.extent[axis]) tokens *= canvas.extent[axes++];
  }
  if (tokens > row->seq) errx(BENCH_EXIT_USAGE, "a canvas has more tokens than its row's s");
  canvas.text_tokens = row->seq - tokens;
  ig_sliding_tile_sizes sizes;
  if (ig_sliding_tile_shape(&canvas, &sizes)) errx(BENCH_EXIT_USAGE, "%s", ig_last_error());
  const bench_blocks blocks = empty_blocks(row->seq, sizes.block);
  const ig_tensor windows = ig_tensor2(window, IG_I64, 1, axes);
  if (ig_sliding_tile_mask(&canvas, &windows, &blocks.mask))
    errx(BENCH_EXIT_USAGE, "span: %s", ig_last_error());
  return blocks;
}

static double rows_in(const bench_row *row, int32_t size, int64_t block) {
  return fmin(size, (double)(row->seq - block * size));
}

bench_blocks bench_blocks_new(const bench_row *row) {
  bench_blocks blocks = row->canvas ? sliding_tiles(row) : random_blocks(row);
  const int64_t count = blocks.mask.shape[2];
  for (int64_t i = 0; i < count * count; i++) {
    if (!((const uint8_t *)blocks.mask.data)[i]) continue;
    blocks.shown += rows_in(row, blocks.size, i / count) * rows_in(row, blocks.size, i % count);
  }
  blocks.shown /= (double)row->seq * (double)row->seq;
  return blocks;
}
