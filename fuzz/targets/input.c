#include "fuzz/targets/input.h"

/* Each index of an axis with a huge stride takes a mapping of its own. */
enum { MOST_FAR_EXTENT = 8, ROW_ALIGNMENT = 16 };

igf_input igf_spare_bytes(const igf_input *input) {
  enum { USUAL_BYTES = 512 };
  return (igf_input){input->data, input->size > USUAL_BYTES ? input->size - USUAL_BYTES : 0};
}

uint64_t igf_bits(igf_input *input, int bytes) {
  uint64_t bits = 0;
  for (int i = 0; i < bytes && input->size; i++) {
    bits |= (uint64_t)input->data[--input->size] << 8 * i;
  }
  return bits;
}

int64_t igf_between(igf_input *input, int64_t low, int64_t high) {
  if (high <= low) return low;
  uint64_t range = (uint64_t)high - (uint64_t)low;
  uint64_t bits = igf_bits(input, 8 - __builtin_clzll(range) / 8);
  return (int64_t)((uint64_t)low + (range == UINT64_MAX ? bits : bits % (range + 1)));
}

bool igf_one_in(igf_input *input, int n) { return igf_between(input, 1, n) == n; }

int64_t igf_extent(igf_input *input, int64_t low, int64_t high) {
  static const int64_t tiles[] = {16, 64, 128, 192};
  static const int64_t nudges[] = {0, 1, -1, 1};
  int64_t kind = igf_between(input, 0, 7);
  uint64_t bits = igf_bits(input, 4);
  int64_t tile = tiles[kind % 4];
  if (kind >= 4 && high >= tile) {
    int64_t edge = tile * (1 + (int64_t)(bits / 4 % (uint64_t)(high / tile))) + nudges[bits % 4];
    if (edge >= low && edge <= high) return edge;
  }
  int64_t most = kind < 2 && high - low > 8 ? low + 8 : high;
  return most <= low ? low : low + (int64_t)(bits % ((uint64_t)(most - low) + 1));
}

static void permute(igf_input *input, int axes, int order[4]) {
  for (int axis = 0; axis < 4; axis++) order[axis] = axis;
  for (int axis = 0; axis + 1 < axes; axis++) {
    int64_t other = igf_between(input, axis, axes - 1);
    int moved = order[other];
    order[other] = order[axis];
    order[axis] = moved;
  }
}

static void spread_far(igf_input *input, const ig_tensor *like, int axes, igh_layout *layout) {
  /* Offsets pass 2^31 and 2^32, counted in bytes and in elements of two and four bytes. */
  static const int64_t strides[] = {INT64_C(1) << 31, (INT64_C(1) << 32) + IGH_PITCH_UNIT,
                                    INT64_C(1) << 34};
  int first = (int)igf_between(input, 0, axes - 1);
  int64_t bytes = IGF_PICK(input, strides);
  for (int i = 0; i < axes; i++) {
    int axis = (first + i) % axes;
    if (like->shape[axis] < 2 || like->shape[axis] > MOST_FAR_EXTENT) continue;
    layout->far_axis = axis;
    layout->far_bytes = bytes;
    return;
  }
}

igh_layout igf_layout(igf_input *input, const ig_tensor *like, unsigned rules) {
  bool aligned = rules & IGF_ALIGNED_ROWS;
  int axes = like->ndim - aligned;
  int64_t unit = aligned ? ROW_ALIGNMENT / 2 : 1; /* for the narrowest float */
  igh_layout layout = {.flush_start = igf_one_in(input, 3)};
  if (axes <= 0 || !igf_one_in(input, 2)) return layout;
  if (igf_one_in(input, 3)) permute(input, axes, layout.order);
  for (int axis = 0; axis < axes; axis++) {
    if (igf_one_in(input, 3)) layout.pad[axis] = unit * igf_between(input, 1, 3);
  }
  if (igf_one_in(input, 3)) layout.misalign = unit * igf_between(input, 1, 9);
  if (!aligned && igf_one_in(input, 3))
    layout.flip = (unsigned)igf_between(input, 1, (1 << axes) - 1);
  if (!(rules & IGF_DISTINCT) && igf_one_in(input, 6)) {
    layout.broadcast = 1U << igf_between(input, 0, axes - 1);
  }
  if (igf_one_in(input, 6)) spread_far(input, like, axes, &layout);
  return layout;
}
