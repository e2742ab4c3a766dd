/* Copies without a tile map: cp.async, bulk stores and adds, ldmatrix and stmatrix. */
#include <string.h>

#include "tests/conformance/support.h"

IGT_CHECK(copy_async_fills_with_zeros, IGT_ANY_GPU) {
  uint8_t chunks[2 * IGT_LANES][16];
  uint8_t want[2 * IGT_LANES][16] = {0};
  igt_randomise(chunks, sizeof chunks, 1);
  for (int i = 0; i < IGT_COUNT(chunks); i++) memcpy(want[i], chunks[i], i % 17);
  igt_expect(&(igt_probe){.id = IGT_PROBE_copy_async,
                          .input = chunks,
                          .input_bytes = sizeof chunks,
                          .dtype = IG_U8,
                          .count = sizeof want,
                          .want = want},
             "copy_async");
}

enum { FLOATS = IGT_BOX_BYTES / sizeof(float) };

static void check_bulk(int option, int floats) {
  static float source[FLOATS];
  static float before[FLOATS];
  static float want[FLOATS];
  igh_random random = {2};
  for (int i = 0; i < FLOATS; i++) {
    const bool edges = i < IGT_EDGES * IGT_EDGES;
    source[i] = edges ? igt_edge(i / IGT_EDGES) : igt_draw_float(&random, i);
    want[i] = before[i] = edges ? igt_edge(i % IGT_EDGES) : igt_draw_float(&random, i / 3);
    if (i >= floats) continue;
    want[i] = option ? source[i] + before[i] : source[i];
  }
  igt_expect(&(igt_probe){.id = IGT_PROBE_bulk,
                          .params = {.option = option, .count = 4 * floats},
                          .input = source,
                          .input_bytes = sizeof source,
                          .dtype = IG_F32,
                          .count = FLOATS,
                          .before = before,
                          .want = want},
             "bulk %s of %d floats", option ? "add" : "store", floats);
}

IGT_CHECK(bulk_stores_and_adds_keep_subnormals, IGT_HOPPER) {
  const int counts[] = {4, 1004, FLOATS};
  for (int i = 0; i < IGT_COUNT(counts); i++) {
    check_bulk(0, counts[i]);
    check_bulk(IGT_ADD, counts[i]);
  }
}

IGT_CHECK(a_discard_spares_other_lines_and_later_stores, IGT_HOPPER) {
  static uint8_t lines[IGT_THREADS][128];
  igt_randomise(lines, sizeof lines, 4);
  igt_expect(&(igt_probe){.id = IGT_PROBE_discard,
                          .params.option = 0x5c,
                          .input = lines,
                          .input_bytes = sizeof lines,
                          .dtype = IG_U8,
                          .count = sizeof lines,
                          .want = lines},
             "discard");
}

static void check_matrices(igt_probe_id id, int option, const char *name) {
  igt_matrices input;
  uint16_t want[IGT_LANES][8];
  igt_randomise(input.rows, sizeof input.rows, 3);
  for (int lane = 0; lane < IGT_LANES; lane++) input.row_of_lane[lane] = (13 * lane + 5) % 32;
  for (int lane = 0; lane < IGT_LANES; lane++) {
    for (int half = 0; half < 8; half++) { /* of the lane's four words */
      const int place[2] = {lane / 4, 2 * (lane % 4) + half % 2};
      const bool transposed = option & IGT_TRANSPOSED;
      const int row = input.row_of_lane[8 * (half / 2) + place[transposed]];
      const int column = place[!transposed];
      if (id == IGT_PROBE_store_matrices) {
        want[row][column] = input.rows[lane][half];
      } else {
        want[lane][half] = input.rows[row][column];
      }
    }
  }
  igt_expect(&(igt_probe){.id = id,
                          .params.option = option,
                          .input = &input,
                          .input_bytes = sizeof input,
                          .dtype = IG_U8,
                          .count = sizeof want,
                          .want = want},
             "%s", name);
}

IGT_CHECK(ldmatrix_deals_rows_to_lanes, IGT_ANY_GPU) {
  check_matrices(IGT_PROBE_load_matrices, 0, "load_matrices");
  check_matrices(IGT_PROBE_load_matrices, IGT_TRANSPOSED, "load_matrices_transposed");
}

IGT_CHECK(stmatrix_gathers_rows_from_lanes, IGT_HOPPER) {
  check_matrices(IGT_PROBE_store_matrices, 0, "store_matrices");
}
