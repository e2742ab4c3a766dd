/* Sliding-tile attention's block mask and order of tokens, made on the host. */
#include <inttypes.h>

#include "core/api/host_call.h"
#include "core/base/divisor.h"
#include "core/base/report.h"

enum { AXES = 3 };

/* A checked canvas. Unused axes have one token. */
typedef struct {
  int rank;
  int64_t extent[AXES], tile[AXES], tiles[AXES];
  int64_t tile_count, canvas_tokens, tokens, block, blocks;
} tiled_canvas;

typedef struct {
  int64_t at[AXES];     /* counts tiles */
  int64_t extent[AXES]; /* counts tokens, and is less at the canvas's far edges */
  int64_t tokens;
} canvas_tile;

static int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

static ig_status check_axis(const ig_canvas *given, int axis, int rank) {
  const int64_t values[] = {given->extent[axis], given->tile[axis]};
  for (int i = 0; i < 2; i++) {
    if (axis < rank ? values[i] > 0 : values[i] == 0) continue;
    return ig_fail(IG_INVALID_ARGUMENT, "canvas.%s[%d] is %" PRId64 "; expected %s",
                   i == 0 ? "extent" : "tile", axis, values[i],
                   axis < rank ? "1 or more" : "0 after the canvas's last axis");
  }
  return ig_check_limit("canvas.extent", given->extent[axis], IG_MAX_SEQLEN);
}

static ig_status check_canvas(const ig_canvas *canvas, tiled_canvas *tiled) {
  static const size_t no_tensors[] = {0};
  static const ig_struct_layout layout = {"canvas", sizeof(ig_canvas), no_tensors};
  ig_report_reset();
  ig_canvas given;
  IG_TRY(ig_copy_struct(&layout, canvas, &given));
  *tiled = (tiled_canvas){.rank = 1, .tile_count = 1, .canvas_tokens = 1, .block = 1};
  while (tiled->rank < AXES && given.extent[tiled->rank] != 0) tiled->rank++;
  for (int axis = 0; axis < AXES; axis++) {
    IG_TRY(check_axis(&given, axis, tiled->rank));
    const int64_t extent = axis < tiled->rank ? given.extent[axis] : 1;
    const int64_t tile = axis < tiled->rank ? lesser(given.tile[axis], extent) : 1;
    tiled->extent[axis] = extent;
    tiled->tile[axis] = tile;
    tiled->tiles[axis] = (extent + tile - 1) / tile;
    tiled->tile_count *= tiled->tiles[axis];
    tiled->block *= (int64_t)ig_common_divisor(extent, tile);
    tiled->canvas_tokens *= extent;
    IG_TRY(ig_check_limit("the product of canvas.extent", tiled->canvas_tokens, IG_MAX_SEQLEN));
  }
  IG_TRY(ig_check_not_negative("canvas.text_tokens", given.text_tokens));
  IG_TRY(ig_check_limit("canvas.text_tokens", given.text_tokens,
                        IG_MAX_SEQLEN - tiled->canvas_tokens));
  tiled->tokens = tiled->canvas_tokens + given.text_tokens;
  tiled->blocks = (tiled->tokens + tiled->block - 1) / tiled->block;
  return IG_OK;
}

static canvas_tile tile_at(const tiled_canvas *canvas, int64_t index) {
  canvas_tile tile = {.tokens = 1};
  for (int axis = AXES - 1; axis >= 0; axis--) {
    tile.at[axis] = index % canvas->tiles[axis];
    index /= canvas->tiles[axis];
    tile.extent[axis] =
        lesser(canvas->tile[axis], canvas->extent[axis] - tile.at[axis] * canvas->tile[axis]);
    tile.tokens *= tile.extent[axis];
  }
  return tile;
}

ig_status ig_sliding_tile_shape(const ig_canvas *canvas, ig_sliding_tile_sizes *sizes) {
  tiled_canvas tiled;
  IG_TRY(check_canvas(canvas, &tiled));
  if (sizes == NULL)
    return ig_fail(IG_INVALID_ARGUMENT, "sizes is NULL; expected a place for them");
  *sizes =
      (ig_sliding_tile_sizes){(int32_t)tiled.tokens, (int32_t)tiled.blocks, (int32_t)tiled.block};
  return IG_OK;
}

/* ---- The mask ---- */

static int64_t window_of(const ig_tensor *windows, int64_t head, int axis) {
  return ig_host_index(windows, head * windows->strides[0] + axis * windows->strides[1]);
}

static bool sees(const tiled_canvas *canvas, const int64_t window[AXES], const canvas_tile *query,
                 const canvas_tile *key) {
  for (int axis = 0; axis < canvas->rank; axis++) {
    const int64_t centred = query->at[axis] - window[axis] / 2;
    const int64_t first = lesser(centred > 0 ? centred : 0, canvas->tiles[axis] - window[axis]);
    if (key->at[axis] < first || key->at[axis] >= first + window[axis]) return false;
  }
  return true;
}

static void fill_blocks(const ig_tensor *mask, int64_t head, const int64_t rows[2],
                        const int64_t columns[2], bool visible) {
  uint8_t *blocks = (uint8_t *)mask->data + head * mask->strides[1];
  for (int64_t row = rows[0]; row < rows[1]; row++) {
    for (int64_t column = columns[0]; column < columns[1]; column++) {
      blocks[row * mask->strides[2] + column * mask->strides[3]] = visible;
    }
  }
}

static void write_head(const tiled_canvas *canvas, const ig_tensor *windows, const ig_tensor *mask,
                       int64_t head) {
  int64_t window[AXES] = {0};
  for (int axis = 0; axis < canvas->rank; axis++) {
    window[axis] = lesser(window_of(windows, head, axis), canvas->tiles[axis]);
  }
  const int64_t all[2] = {0, mask->shape[2]};
  const int64_t text[2] = {canvas->canvas_tokens / canvas->block, mask->shape[2]};
  fill_blocks(mask, head, text, all, true);
  fill_blocks(mask, head, all, text, true);
  int64_t rows[2] = {0, 0};
  for (int64_t i = 0; i < canvas->tile_count; i++, rows[0] = rows[1]) {
    const canvas_tile query = tile_at(canvas, i);
    rows[1] += query.tokens / canvas->block;
    int64_t columns[2] = {0, 0};
    for (int64_t j = 0; j < canvas->tile_count; j++, columns[0] = columns[1]) {
      const canvas_tile key = tile_at(canvas, j);
      columns[1] += key.tokens / canvas->block;
      fill_blocks(mask, head, rows, columns, sees(canvas, window, &query, &key));
    }
  }
}

ig_status ig_sliding_tile_mask(const ig_canvas *canvas, const ig_tensor *windows,
                               const ig_tensor *block_mask) {
  tiled_canvas tiled;
  ig_call call;
  IG_TRY(check_canvas(canvas, &tiled));
  IG_TRY(ig_check_host_call(&call));
  ig_tensor sizes = {0};
  const ig_tensor_rule sizes_rule = {"windows", IG_INDEX_TYPES, IG_READ,
                                     .axes = {{"heads", IG_ANY_EXTENT}, {"axes", tiled.rank}}};
  IG_TRY(ig_check_host_tensor(&call, windows, &sizes_rule, &sizes));
  const int64_t heads = sizes.shape[0];
  const int64_t blocks = tiled.blocks;
  ig_tensor mask = {0};
  const ig_tensor_rule mask_rule = {
      "block_mask", IG_TYPE(IG_U8), IG_WRITTEN,
      .axes = {{"batch", 1}, {"heads", heads}, {"q blocks", blocks}, {"k blocks", blocks}}};
  IG_TRY(ig_check_host_tensor(&call, block_mask, &mask_rule, &mask));
  IG_TRY(ig_check_overlaps(&call));
  for (int64_t head = 0; head < heads; head++) {
    for (int axis = 0; axis < tiled.rank; axis++) {
      if (window_of(&sizes, head, axis) > 0) continue;
      return ig_fail(IG_INVALID_ARGUMENT,
                     "windows[%" PRId64 ", %d] is %" PRId64 "; expected 1 or more tiles", head,
                     axis, window_of(&sizes, head, axis));
    }
  }
  for (int64_t head = 0; head < heads; head++) write_head(&tiled, &sizes, &mask, head);
  return IG_OK;
}

/* ---- The order ---- */

static void set_id(const ig_tensor *ids, int64_t place, int64_t id) {
  if (ids->dtype == IG_I64) ((int64_t *)ids->data)[place * ids->strides[0]] = id;
  if (ids->dtype == IG_I32) ((int32_t *)ids->data)[place * ids->strides[0]] = (int32_t)id;
}

/* Where a tile's token lies in the row-major canvas. */
static int64_t canvas_place(const tiled_canvas *canvas, const canvas_tile *tile, int64_t token) {
  int64_t place = 0;
  int64_t stride = 1;
  for (int axis = AXES - 1; axis >= 0; axis--) {
    place += (tile->at[axis] * canvas->tile[axis] + token % tile->extent[axis]) * stride;
    token /= tile->extent[axis];
    stride *= canvas->extent[axis];
  }
  return place;
}

ig_status ig_sliding_tile_order(const ig_canvas *canvas, const ig_tensor *to_tiles,
                                const ig_tensor *to_canvas) {
  tiled_canvas tiled;
  ig_call call;
  IG_TRY(check_canvas(canvas, &tiled));
  IG_TRY(ig_check_host_call(&call));
  ig_tensor there = {0};
  ig_tensor back = {0};
  const ig_tensor_rule rules[] = {
      {"to_tiles", IG_INDEX_TYPES, IG_WRITTEN, .axes = {{"tokens", tiled.tokens}}},
      {"to_canvas", IG_INDEX_TYPES, IG_WRITTEN, .optional = true,
       .axes = {{"tokens", tiled.tokens}}}};
  IG_TRY(ig_check_host_tensor(&call, to_tiles, &rules[0], &there));
  IG_TRY(ig_check_host_tensor(&call, to_canvas, &rules[1], &back));
  IG_TRY(ig_check_overlaps(&call));
  int64_t next = 0;
  for (int64_t i = 0; i < tiled.tile_count; i++) {
    const canvas_tile tile = tile_at(&tiled, i);
    for (int64_t token = 0; token < tile.tokens; token++, next++) {
      const int64_t place = canvas_place(&tiled, &tile, token);
      set_id(&there, next, place);
      set_id(&back, place, next);
    }
  }
  for (; next < tiled.tokens; next++) {
    set_id(&there, next, next);
    set_id(&back, next, next);
  }
  return IG_OK;
}
