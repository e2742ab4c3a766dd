/* The sliding-tile mask and order, against the definition taken token by token. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz/harness/canvas.h"

enum { HEADS = 3, MOST_TOKENS = 400 };

static void check_canvas(ig_canvas canvas, int rank, int32_t block) {
  static const int64_t windows[HEADS][3] = {{3, 1, 2}, {2, 3, 3}, {INT64_MAX, 4, 1}};
  static uint8_t blocks[HEADS * MOST_TOKENS * MOST_TOKENS];
  int32_t to_tiles[MOST_TOKENS] = {0};
  int64_t to_canvas[MOST_TOKENS] = {0};
  canvas.size = sizeof canvas;
  ig_sliding_tile_sizes sizes;
  cr_assert_eq(ig_sliding_tile_shape(&canvas, &sizes), IG_OK, "%s", ig_last_error());
  cr_assert(sizes.block == block && sizes.tokens <= MOST_TOKENS);
  ig_tensor spans = ig_tensor2(windows, IG_I64, HEADS, 3);
  spans.shape[1] = rank;
  const ig_tensor mask = ig_tensor4(blocks, IG_U8, 1, HEADS, sizes.blocks, sizes.blocks);
  const ig_tensor there = ig_tensor1(to_tiles, IG_I32, sizes.tokens);
  const ig_tensor back = ig_tensor1(to_canvas, IG_I64, sizes.tokens);
  memset(blocks, 7, sizeof blocks);
  cr_assert_eq(ig_sliding_tile_mask(&canvas, &spans, &mask), IG_OK, "%s", ig_last_error());
  cr_assert_eq(ig_sliding_tile_order(&canvas, &there, &back), IG_OK, "%s", ig_last_error());

  const int64_t text = sizes.tokens - canvas.text_tokens;
  int64_t wrong = 0;
  for (int64_t i = 0; i < sizes.tokens; i++) {
    wrong += to_canvas[to_tiles[i]] != i || (i >= text && to_tiles[i] != i);
    for (int64_t j = 0; j < sizes.tokens; j++) {
      for (int64_t head = 0; head < HEADS; head++) {
        const bool sees = i >= text || j >= text ||
                          igh_token_sees(&canvas, windows[head], to_tiles[i], to_tiles[j]);
        wrong += blocks[(head * sizes.blocks + i / block) * sizes.blocks + j / block] != sees;
      }
    }
  }
  cr_expect_eq(wrong, 0, "a canvas of rank %d with blocks of %d", rank, block);
}

Test(sliding_tile, every_pair_of_tokens_follows_the_definition) {
  check_canvas((ig_canvas){.extent = {40}, .tile = {8}}, 1, 8);
  check_canvas((ig_canvas){.extent = {44}, .tile = {8}, .text_tokens = 5}, 1, 4);
  check_canvas((ig_canvas){.extent = {10, 15}, .tile = {2, 3}, .text_tokens = 13}, 2, 6);
  check_canvas((ig_canvas){.extent = {4, 10, 8}, .tile = {1, 2, 2}, .text_tokens = 1}, 3, 4);
  check_canvas((ig_canvas){.extent = {7, 5, 10}, .tile = {2, 9, 4}}, 3, 10);
}

Test(sliding_tile, tiles_and_their_tokens_are_row_major) {
  static const int32_t want[] = {0, 1, 3, 4, 2, 5, 6, 7, 8, 9};
  int32_t got[10] = {0};
  const ig_canvas canvas = {sizeof canvas, {3, 3}, {2, 2}, 1};
  const ig_tensor ids = ig_tensor1(got, IG_I32, 10);
  cr_assert_eq(ig_sliding_tile_order(&canvas, &ids, NULL), IG_OK);
  cr_expect_arr_eq(got, want, sizeof want);
}

static void expect_refusal(ig_status got, ig_status want, const char *message) {
  cr_expect(got == want && strstr(ig_last_error(), message), "%s: %s; want \"%s\"",
            ig_status_name(got), ig_last_error(), message);
}

Test(sliding_tile, a_bad_canvas_is_named) {
  static const struct {
    ig_canvas canvas;
    ig_status status;
    const char *message;
  } cases[] = {
      {{0, {8}, {2}}, IG_INVALID_ARGUMENT, "canvas.size"},
      {{sizeof(ig_canvas)}, IG_INVALID_ARGUMENT, "canvas.extent[0] is 0"},
      {{sizeof(ig_canvas), {8, -1}, {2, 2}}, IG_INVALID_ARGUMENT, "canvas.extent[1] is -1"},
      {{sizeof(ig_canvas), {8, 0, 8}, {2, 0, 2}}, IG_INVALID_ARGUMENT, "canvas.extent[2] is 8"},
      {{sizeof(ig_canvas), {8, 8}, {2}}, IG_INVALID_ARGUMENT, "canvas.tile[1] is 0"},
      {{sizeof(ig_canvas), {8}, {2}, -1}, IG_INVALID_ARGUMENT, "canvas.text_tokens is -1"},
      {{sizeof(ig_canvas), {8}, {2}, INT64_MAX}, IG_UNSUPPORTED, "canvas.text_tokens"},
      {{sizeof(ig_canvas), {8, INT64_MAX}, {2, 2}}, IG_UNSUPPORTED, "canvas.extent"},
      {{sizeof(ig_canvas), {4096, 4096, 2}, {2, 2, 2}}, IG_UNSUPPORTED, "product"}};
  ig_sliding_tile_sizes sizes;
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    expect_refusal(ig_sliding_tile_shape(&cases[i].canvas, &sizes), cases[i].status,
                   cases[i].message);
  }
  expect_refusal(ig_sliding_tile_shape(NULL, &sizes), IG_INVALID_ARGUMENT, "canvas is NULL");
}

Test(sliding_tile, bad_tensors_are_named_and_nothing_is_written) {
  const ig_canvas canvas = {sizeof canvas, {4}, {2}};
  const int32_t windows[] = {1, 0};
  int32_t memory[8] = {0};
  const ig_tensor spans = ig_tensor2(windows, IG_I32, 2, 1);
  const ig_tensor mask = ig_tensor4(memory, IG_U8, 1, 2, 2, 2);
  const ig_tensor small = ig_tensor4(memory, IG_U8, 1, 2, 2, 1);
  const ig_tensor ids = ig_tensor1(memory, IG_I32, 4);
  const ig_status invalid = IG_INVALID_ARGUMENT;
  expect_refusal(ig_sliding_tile_mask(&canvas, &spans, &mask), invalid, "windows[1, 0] is 0");
  expect_refusal(ig_sliding_tile_mask(&canvas, &spans, &small), invalid, "block_mask");
  expect_refusal(ig_sliding_tile_mask(&canvas, NULL, &mask), invalid, "windows is NULL");
  expect_refusal(ig_sliding_tile_order(&canvas, &ids, &ids), invalid, "to_canvas");
  expect_refusal(ig_sliding_tile_order(&canvas, &mask, NULL), invalid, "to_tiles");
  expect_refusal(ig_sliding_tile_shape(&canvas, NULL), invalid, "sizes is NULL");
  cr_expect_arr_eq(memory, (int32_t[8]){0}, sizeof memory);
}
