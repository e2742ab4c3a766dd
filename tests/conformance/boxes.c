/* Tile maps, and the boxes that move through them. */
#include <string.h>

#include "tests/conformance/support.h"

enum { TENSOR_ELEMENTS = 1 << 16, BOX_ELEMENTS = IGT_BOX_BYTES / 2 };

typedef struct {
  const char *name;
  ig_tile_map_shape shape;
  int corner[IG_TILE_MAP_RANK];
  int shared_row; /* where a load starts, counted from a multiple of 1024 bytes */
} box_case;

/* Rows with gaps between them, and a base that is only as aligned as it must be. */
#define PADDED(columns, rows, box_rows) \
  { 48, {columns, rows, 1, 1, 1}, {272, 0, 0, 0}, box_rows }
#define FIVE_AXES \
  { 16, {64, 20, 3, 2, 4}, {384, 128, 32768, 7680}, 16 }

static const box_case loads_and_stores[] = {
    {"inside", PADDED(128, 300, 64), {64, 3}},
    {"one row", PADDED(128, 300, 1), {8, 299}},
    {"13 rows", PADDED(128, 300, 13), {0, 7}},
    {"256 rows", PADDED(128, 300, 256), {0, 44}},
    {"past the last row", PADDED(128, 300, 64), {0, 299}},
    {"taller than the map", PADDED(64, 5, 128), {0, 0}},
    {"past the last column", PADDED(104, 300, 8), {64, 0}},
    {"past both ends", PADDED(40, 21, 32), {32, 10}},
    {"a last chunk of 5 columns", PADDED(37, 21, 16), {0, 0}},
    {"one column", PADDED(1, 21, 16), {0, 0}},
    {"five axes", FIVE_AXES, {0, 9, 2, 1, 3}},
    /* As core/sm90/tile_map.c does, to end a box at any row. */
    {"two axes along the rows", {0, {64, 41, 1, 90, 1}, {128, 0, 128, 0}, 64}, {0, 11, 0, 70, 0}},
    /* As that does where the rows span more bytes than lie below the tensor. */
    {"a base below 0", {-(1ULL << 48), {64, 20, 999, 1, 1}, {128, 1ULL << 39}, 16}, {0, 9, 512}},
};

/* Each keeps some of its box inside the map, since a GPU may fault otherwise. */
static const box_case loads[] = {
    {"before the first row", PADDED(128, 300, 64), {0, -63}},
    {"before the first column", PADDED(128, 300, 8), {-24, 0}},
    {"round the whole map", PADDED(16, 5, 32), {-8, -3}},
    {"a row stride of 0", {0, {64, 20, 3, 1, 1}, {0, 128, 0, 0}, 32}, {0, 0, 2}},
    {"rows that overlap", {0, {64, 20, 1, 1, 1}, {16, 0, 0, 0}, 16}, {0, 2}},
};

static const box_case stores[] = {
    {"wholly past the rows", PADDED(128, 300, 64), {0, 300}},
    {"wholly past the columns", PADDED(64, 300, 64), {64, 0}},
    {"wholly past axis 3", FIVE_AXES, {0, 0, 0, 2, 0}},
};

/* Twenty rows of six heads, which lie side by side in each row. */
#define HEADS(columns, box_rows, box_heads) \
  { 16, {columns, 20, 6, 1, 2}, {1552, 256, 0, 32768}, box_rows, box_heads }

static const box_case loads_of_heads[] = {
    {"one head, counted", HEADS(128, 16, 1), {64, 2, 5}},
    {"4 heads of 16 rows", HEADS(128, 16, 4), {64, 3, 1, 0, 1}},
    {"6 heads of one row", HEADS(128, 1, 6), {0, 19}},
    {"3 heads of 5 rows", HEADS(128, 5, 3), {0, 7, 3}},
    {"each head past the last row", HEADS(128, 21, 3), {0, 11, 2}},
    {"past the last head", HEADS(128, 8, 8), {0, 0, 4}},
    {"each head past the last column", HEADS(104, 10, 6), {64, 0}},
    {"64 heads", {0, {64, 3, 70, 1, 1}, {8960, 128, 0, 0}, 1, 64}, {0, 2, 5}},
    {"each head's rows together", {0, {64, 20, 6, 1, 1}, {128, 2560, 0, 0}, 12, 5}, {0, 4, 1}},
    {"a head stride of 0", {0, {64, 20, 6, 1, 1}, {128, 0, 0, 0}, 10, 4}, {0, 4, 1}},
    /* As ig_map_heads does, to end each head's rows with the sequence. */
    {"heads and two axes along the rows",
     {0, {64, 41, 4, 90, 1}, {512, 128, 512, 0}, 16, 4},
     {0, 30, 0, 70, 0}},
};

/* The index in the tensor of a box's element, or -1 outside the map. */
static int64_t element_of(const box_case *c, int row, int column) {
  const int head_rows = (int)c->shape.box_rows;
  const int within[IG_TILE_MAP_RANK] = {column, row % head_rows, row / head_rows};
  uint64_t byte = c->shape.base;
  for (int axis = 0; axis < IG_TILE_MAP_RANK; axis++) {
    const int64_t at = c->corner[axis] + within[axis];
    if (at < 0 || at >= (int64_t)c->shape.extents[axis]) return -1;
    byte += (uint64_t)at * (axis ? c->shape.byte_strides[axis - 1] : 2);
  }
  return (int64_t)byte / 2;
}

typedef enum { LOAD, STORE, STREAMING_STORE } box_move;

static void check_box(const box_case *c, box_move move) {
  const bool store = move != LOAD;
  static uint16_t tensor[TENSOR_ELEMENTS];
  static uint16_t box[BOX_ELEMENTS];
  static uint16_t want[TENSOR_ELEMENTS];
  igt_randomise(tensor, sizeof tensor, 1);
  igt_randomise(box, sizeof box, 2);
  const int rows = (int)(c->shape.box_rows * (c->shape.box_heads ? c->shape.box_heads : 1));
  igt_probe probe = {.id = store ? IGT_PROBE_box_store : IGT_PROBE_box_load,
                     .params.option = store ? move == STREAMING_STORE : c->shared_row,
                     .params.count = rows * IGT_BOX_ROW_BYTES,
                     .input = store ? box : tensor,
                     .input_bytes = store ? sizeof box : sizeof tensor,
                     .shape = c->shape,
                     .maps_output = store,
                     .dtype = IG_U8,
                     .count = store ? sizeof tensor : sizeof box,
                     .before = store ? tensor : box,
                     .want = want};
  memcpy(probe.params.corner, c->corner, sizeof c->corner);
  memcpy(want, probe.before, (size_t)probe.count);
  box_case reach = *c;
  if (store) reach.shape.extents[0] = (c->shape.extents[0] + 7) / 8 * 8;
  bool touches_map = false;
  for (int i = 0; i < 64 * rows; i++) {
    const int64_t element = element_of(&reach, i / 64, i % 64);
    const int slot = igt_swizzled(c->shared_row + i / 64, i % 64);
    touches_map |= element >= 0;
    if (element >= TENSOR_ELEMENTS) igh_die(c->name, "the map is larger than the tensor");
    if (!store) want[slot] = element < 0 ? 0 : tensor[element];
    if (store && element >= 0) want[element] = box[slot];
  }
  cr_assert(store || touches_map, "%s: the load could fault", c->name);
  igt_expect(&probe, "%s, %s (%d rows at row %d)", store ? "store" : "load", c->name, rows,
             c->shared_row);
}

IGT_CHECK(box_loads_swizzle_and_fill_with_zeros, IGT_HOPPER) {
  for (int i = 0; i < IGT_COUNT(loads_and_stores); i++) check_box(&loads_and_stores[i], LOAD);
  for (int i = 0; i < IGT_COUNT(loads); i++) check_box(&loads[i], LOAD);
}

IGT_CHECK(a_box_of_several_heads_loads_one_head_after_another, IGT_HOPPER) {
  for (int i = 0; i < IGT_COUNT(loads_of_heads); i++) check_box(&loads_of_heads[i], LOAD);
}

/* Tile::load_rows builds a tile from several boxes, so the swizzle must follow the shared address
 * and not the row of the box. */
IGT_CHECK(a_box_loaded_to_any_row_takes_that_rows_swizzle, IGT_HOPPER) {
  static const uint32_t heights[] = {1, 2, 4, 16};
  for (int i = 0; i < IGT_COUNT(heights); i++) {
    for (int row = 1; row < 16; row++) {
      check_box(&(box_case){"inside", PADDED(128, 300, heights[i]), {64, 3}, row}, LOAD);
      check_box(&(box_case){"past both ends", PADDED(104, 21, heights[i]), {64, 20}, row}, LOAD);
    }
  }
}

IGT_CHECK(box_stores_are_clipped_to_whole_chunks, IGT_HOPPER) {
  for (box_move move = STORE; move <= STREAMING_STORE; move++) {
    for (int i = 0; i < IGT_COUNT(loads_and_stores); i++) check_box(&loads_and_stores[i], move);
    for (int i = 0; i < IGT_COUNT(stores); i++) check_box(&stores[i], move);
  }
}

static void expect_encoding(ig_tile_map_shape shape, bool valid, const char *field,
                            uint64_t value) {
  ig_tile_map map;
  const ig_status status = igt_subject()->encode(&shape, &map);
  cr_expect_eq(status, valid ? IG_OK : IG_CUDA_ERROR, "%s of %#lx gives status %d", field,
               (unsigned long)value, status);
}

#define EXPECT_ENCODING(field, value, valid)            \
  do {                                                  \
    ig_tile_map_shape shape = plain;                    \
    shape.field = (value);                              \
    expect_encoding(shape, valid, #field, shape.field); \
  } while (0)

/* Both sides are held to the same limits, on each side of every one. */
IGT_CHECK(tile_maps_have_the_drivers_limits, IGT_HOPPER) {
  cr_redirect_stderr(); /* the simulator explains each refusal */
  const ig_tile_map_shape plain = {4096, {64, 8, 2, 2, 2}, {128, 1024, 2048, 4096}, 8};
  const uint64_t one = 1;
  for (int bit = 0; bit < 8; bit++) EXPECT_ENCODING(base, 4096 + (one << bit), bit >= 4);
  EXPECT_ENCODING(base, 16, true);
  EXPECT_ENCODING(base, (one << 57) - 16, true);
  EXPECT_ENCODING(base, one << 57, false);
  EXPECT_ENCODING(base, (uintptr_t)-4096, false);
  EXPECT_ENCODING(box_rows, 0, false);
  EXPECT_ENCODING(box_rows, 1, true);
  EXPECT_ENCODING(box_rows, 256, true);
  EXPECT_ENCODING(box_rows, 257, false);
  EXPECT_ENCODING(box_heads, 1, true);
  EXPECT_ENCODING(box_heads, 64, true);
  EXPECT_ENCODING(box_heads, 257, false);
  for (int axis = 0; axis < IG_TILE_MAP_RANK; axis++) {
    EXPECT_ENCODING(extents[axis], 0, false);
    EXPECT_ENCODING(extents[axis], 1, true);
    EXPECT_ENCODING(extents[axis], one << 32, true);
    EXPECT_ENCODING(extents[axis], (one << 32) + 1, false);
  }
  for (int axis = 0; axis < IG_TILE_MAP_RANK - 1; axis++) {
    EXPECT_ENCODING(byte_strides[axis], 0, true);
    EXPECT_ENCODING(byte_strides[axis], 16, true);
    EXPECT_ENCODING(byte_strides[axis], 4096 + 8, false);
    EXPECT_ENCODING(byte_strides[axis], (one << 40) - 16, true);
    EXPECT_ENCODING(byte_strides[axis], one << 40, false);
    EXPECT_ENCODING(byte_strides[axis], (uint64_t)-128, false);
  }
}
