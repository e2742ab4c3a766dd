/* Reads and checks one sequence's offsets, left padding and lengths. */
#ifndef IG_CORE_ATTENTION_LENGTHS_CUH
#define IG_CORE_ATTENTION_LENGTHS_CUH

#include "core/attention/lengths.h"
#include "core/attention/sequence.cuh"

namespace ig {

IG_DEVICE int64_t integer_at(const ig_integers &integers, int64_t index, int64_t if_absent) {
  if (integers.data == nullptr) return if_absent;
  /* Otherwise each loop keeps a running offset for each tensor, and on sm_120 they spill. */
  const int64_t offset = ptx::opaque(index) * integers.stride;
  if (integers.is_i64 != 0) return static_cast<const int64_t *>(integers.data)[offset];
  return static_cast<const int32_t *>(integers.data)[offset];
}

/* False if the sequence's numbers are bad. */
IG_DEVICE bool read_rows(const ig_lengths &lengths, const ig_geometry &geometry, int64_t index,
                         ig_sequence_rows &rows) {
  bool sound = true;
  IG_UNROLL for (int side = 0; side < IG_SIDES; side++) {
    const int64_t all = geometry.rows[side];
    const int64_t begin = integer_at(lengths.offsets[side], index, 0);
    const int64_t end = integer_at(lengths.offsets[side], index + 1, all);
    const int64_t pad = integer_at(lengths.left_pads[side], index, 0);
    const bool fits = begin >= 0 && begin <= end && end <= all && pad >= 0 && pad <= end - begin;
    const int64_t room = fits ? end - begin - pad : -1;
    const int64_t count = integer_at(lengths.counts[side], index, room);
    sound &= count >= 0 && count <= room && count <= longest_of(geometry, side);
    rows.start[side] = static_cast<int32_t>(fits ? begin + pad : 0);
    rows.count[side] = static_cast<int32_t>(count);
  }
  return sound;
}

IG_DEVICE void report_fault(const ig_lengths &lengths, uint32_t fault) {
  if (lengths.faults != nullptr) ptx::atomic_or(lengths.faults, fault);
}

}  // namespace ig
#endif
