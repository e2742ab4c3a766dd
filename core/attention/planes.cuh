/* Finds a sequence's plane of a table, and the sequence that has a row. */
#ifndef IG_CORE_ATTENTION_PLANES_CUH
#define IG_CORE_ATTENTION_PLANES_CUH

#include "core/attention/planes.h"
#include "core/attention/sequence.cuh"

namespace ig {

/* `start` is the sequence's on the side that the table's rows stand for. */
IG_DEVICE uint32_t first_slot(const ig_planes &planes, int sequence, int start) {
  return static_cast<uint32_t>(sequence) + (static_cast<uint32_t>(start) >> planes.start_shift);
}

IG_DEVICE int64_t row_offset(const ig_planes &planes, uint32_t slot, int head, uint32_t row) {
  return slot * planes.slot_stride + head * planes.head_stride + int64_t{row} * planes.row_size;
}

struct PlaneRow {
  int sequence, head;
  int row; /* within the plane; it may lie before or past the sequence's own */
};

/* The index counts all the rows of a table of that side. */
IG_DEVICE PlaneRow find_plane_row(const ig_planes &planes, const ig_geometry &geometry, int side,
                                  int64_t index) {
  const int64_t head = index / planes.head_rows;
  index -= head * planes.head_rows;
  int64_t slot = index / planes.slot_rows;
  auto sequence = static_cast<int>(slot);
  if (planes.start_shift != IG_NOT_PACKED) {
    const auto slot_of = [&](int at) {
      return first_slot(planes, at, geometry.table[at].start[side]);
    };
    sequence = last_sequence(geometry, [&](int at) { return slot_of(at) <= slot; });
    slot = slot_of(sequence);
  }
  const int64_t row = lesser<int64_t>(index - slot * planes.slot_rows, IG_MAX_SEQLEN);
  return {sequence, static_cast<int>(head), static_cast<int>(greater<int64_t>(row, -1))};
}

}  // namespace ig
#endif
