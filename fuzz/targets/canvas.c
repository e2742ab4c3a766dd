/* Fuzzes the sliding-tile functions: every pair of tokens follows the definition, in bounds and in
 * any layout. */
#include "fuzz/harness/canvas.h"

#include "fuzz/targets/bits.h"
#include "fuzz/targets/target.h"

enum { AXES = 3, MOST_TOKENS = 150, MOST_HEADS = 2 };

static igh_tensor drawn(igf_input *input, ig_tensor like) {
  igh_layout layout = igf_layout(input, &like, IGF_DISTINCT);
  layout.far_bytes = 0; /* only the device's memory is sparse */
  return igh_tensor_new(IG_CPU, like, &layout);
}

static ig_dtype index_type(igf_input *input) { return igf_one_in(input, 2) ? IG_I64 : IG_I32; }

static void require_ok(ig_status status) {
  if (status != IG_OK) igf_fail(ig_last_error());
}

static ig_canvas draw_canvas(igf_input *input, int rank) {
  ig_canvas canvas = {sizeof canvas, .text_tokens = igf_extent(input, 0, 20)};
  int64_t room = MOST_TOKENS;
  igh_say(igf_call(), "sliding tiles, %d text tokens, extent/tile", (int)canvas.text_tokens);
  for (int axis = 0; axis < rank; axis++) {
    canvas.extent[axis] = igf_between(input, 1, axis + 1 < rank && room > 12 ? 12 : room);
    canvas.tile[axis] = igf_extent(input, 1, canvas.extent[axis] + 1);
    room /= canvas.extent[axis];
    igh_say(igf_call(), " %d/%d", (int)canvas.extent[axis], (int)canvas.tile[axis]);
  }
  igh_say(igf_call(), "\n");
  return canvas;
}

static void judge(const ig_canvas *canvas, const ig_sliding_tile_sizes *sizes,
                  int64_t spans[MOST_HEADS][AXES], const igh_tensor *mask, const igh_tensor *there,
                  const igh_tensor *back) {
  const int64_t heads = mask->view.shape[1];
  const int64_t text = sizes->tokens - canvas->text_tokens;
  for (int64_t i = 0; i < sizes->tokens; i++) {
    const int64_t query = (int64_t)igh_tensor_get(there, i);
    if (query < 0 || query >= sizes->tokens || (int64_t)igh_tensor_get(back, query) != i ||
        (i >= text && query != i)) {
      igf_fail("the two orders do not undo each other, or move the text\n");
    }
    for (int64_t j = 0; j < sizes->tokens * heads; j++) {
      const int64_t head = j / sizes->tokens;
      const int64_t column = j % sizes->tokens;
      const int64_t key = (int64_t)igh_tensor_get(there, column);
      const bool sees =
          query >= text || key >= text || igh_token_sees(canvas, spans[head], query, key);
      const int64_t at = (head * sizes->blocks + i / sizes->block) * sizes->blocks;
      if (igh_tensor_get(mask, at + column / sizes->block) != sees) igf_fail("a block is wrong\n");
    }
  }
}

void igf_target(igf_input *input) {
  const int rank = (int)igf_between(input, 1, AXES);
  const int64_t heads = igf_between(input, 0, MOST_HEADS);
  const ig_canvas canvas = draw_canvas(input, rank);
  ig_sliding_tile_sizes sizes;
  require_ok(ig_sliding_tile_shape(&canvas, &sizes));
  igh_tensor windows = drawn(input, ig_tensor2(NULL, index_type(input), heads, rank));
  igh_tensor mask = drawn(input, ig_tensor4(NULL, IG_U8, 1, heads, sizes.blocks, sizes.blocks));
  igh_tensor there = drawn(input, ig_tensor1(NULL, index_type(input), sizes.tokens));
  igh_tensor back = drawn(input, ig_tensor1(NULL, index_type(input), sizes.tokens));
  int64_t spans[MOST_HEADS][AXES] = {{0}};
  igh_say(igf_call(), "  windows");
  for (int64_t i = 0; i < windows.count; i++) {
    const int64_t span = igf_one_in(input, 8) ? INT32_MAX : igf_between(input, 1, 6);
    spans[i / rank][i % rank] = span;
    igh_tensor_set(&windows, i, (double)span);
    igh_say(igf_call(), " %d", (int)span);
  }
  igh_say(igf_call(), "\n");
  igh_tensor_upload(&windows);
  require_ok(ig_sliding_tile_mask(&canvas, &windows.view, &mask.view));
  require_ok(ig_sliding_tile_order(&canvas, &there.view, &back.view));
  igh_tensor *all[] = {&windows, &mask, &there, &back};
  for (int i = 0; i < 4; i++) {
    if (!igh_tensor_download(all[i])) igf_fail("a byte outside a tensor has changed\n");
  }
  if (igf_prints_bits()) {
    igf_print_bits("ig_sliding_tile_mask", "block_mask", &mask);
    igf_print_bits("ig_sliding_tile_order", "to_tiles", &there);
    igf_print_bits("ig_sliding_tile_order", "to_canvas", &back);
  } else {
    judge(&canvas, &sizes, spans, &mask, &there, &back);
  }
  for (int i = 0; i < 4; i++) igh_tensor_free(all[i]);
}
