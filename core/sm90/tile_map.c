#include "core/sm90/tile_map.h"

#include "core/attention/geometry.h"
#include "core/plan/staging.h"

enum { ELEMENT_BYTES = 2, TMA_ALIGNMENT = 16 };

ig_status ig_map_rows(const ig_tensor *tensor, int longest, int box_rows, ig_tile_map *map) {
  return ig_map_heads(tensor, longest, box_rows, 1, map);
}

ig_status ig_map_heads(const ig_tensor *tensor, int longest, int box_rows, int box_heads,
                       ig_tile_map *map) {
  if (ig_rows_empty(tensor)) {
    /* No extent may be 0. Nothing is loaded, and every store lies past this one row. */
    const ig_tile_map_shape nothing = {
        .base = TMA_ALIGNMENT, .extents = {IG_SLAB, 1, 1, 1, 1}, .box_rows = (uint32_t)box_rows};
    return ig_tile_map_encode(&nothing, map);
  }
  const uint64_t span = (uint64_t)longest + 1;
  const int64_t *shape = tensor->shape;
  const uint64_t row_bytes = (uint64_t)tensor->strides[IG_AXIS_ROW] * ELEMENT_BYTES;
  const ig_tile_map_shape layout = {
      .base = ((uintptr_t)tensor->data - span * row_bytes) % IG_TILE_MAP_BASES,
      .extents = {(uint64_t)shape[IG_AXIS_DIM], span, (uint64_t)shape[IG_AXIS_HEAD],
                  (uint64_t)shape[IG_AXIS_ROW] + 1, (uint64_t)shape[IG_AXIS_BATCH]},
      .byte_strides = {row_bytes, (uint64_t)tensor->strides[IG_AXIS_HEAD] * ELEMENT_BYTES,
                       row_bytes, (uint64_t)tensor->strides[IG_AXIS_BATCH] * ELEMENT_BYTES},
      .box_rows = (uint32_t)box_rows,
      .box_heads = (uint32_t)box_heads};
  return ig_tile_map_encode(&layout, map);
}

int ig_key_box_rows(const ig_attention_problem *problem, int tile_rows) {
  if (!problem->paged) return tile_rows;
  if (ig_present(&problem->args.left_pad_k)) return 1;
  const int64_t both = problem->args.k.shape[IG_AXIS_ROW] | tile_rows;
  return (int)(both & -both);
}

ig_status ig_map_keys(const ig_attention_plan *plan, const ig_tensor *tensor, int tile_rows,
                      ig_tile_map *map) {
  const int longest = plan->problem.paged ? (int)tensor->shape[IG_AXIS_ROW] : plan->geometry.max_k;
  return ig_map_rows(tensor, longest, ig_key_box_rows(&plan->problem, tile_rows), map);
}

ig_status ig_map_whole(const ig_tensor *tensor, int box_rows, ig_tile_map *map) {
  const int64_t *shape = tensor->shape;
  const int64_t *strides = tensor->strides;
  const ig_tile_map_shape layout = {
      .base = (uintptr_t)tensor->data,
      .extents = {(uint64_t)shape[IG_AXIS_DIM], (uint64_t)shape[IG_AXIS_ROW],
                  (uint64_t)shape[IG_AXIS_HEAD], 1, (uint64_t)shape[IG_AXIS_BATCH]},
      .byte_strides = {(uint64_t)strides[IG_AXIS_ROW] * ELEMENT_BYTES,
                       (uint64_t)strides[IG_AXIS_HEAD] * ELEMENT_BYTES, 0,
                       (uint64_t)strides[IG_AXIS_BATCH] * ELEMENT_BYTES},
      .box_rows = (uint32_t)box_rows};
  return ig_tile_map_encode(&layout, map);
}
