/* Sliding-tile attention's definition, taken token by token. */
#ifndef IGH_CANVAS_H
#define IGH_CANVAS_H

#include "isograd.h"

/* A window slides inward until it lies within the axis. */
static inline bool igh_axis_sees(int64_t tiles, int64_t window, int64_t query, int64_t key) {
  if (window >= tiles) return true;
  int64_t first = query - window / 2;
  while (first < 0) first++;
  while (first + window > tiles) first--;
  return first <= key && key < first + window;
}

static inline bool igh_token_sees(const ig_canvas *canvas, const int64_t window[3], int64_t query,
                                  int64_t key) {
  for (int axis = 2; axis >= 0; axis--) {
    const int64_t extent = canvas->extent[axis];
    const int64_t tile = canvas->tile[axis];
    if (extent == 0) continue;
    if (!igh_axis_sees((extent + tile - 1) / tile, window[axis], query % extent / tile,
                       key % extent / tile)) {
      return false;
    }
    query /= extent;
    key /= extent;
  }
  return true;
}

#endif
