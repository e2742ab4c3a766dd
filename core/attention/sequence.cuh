/* Where a sequence's rows lie in the tensors. */
#ifndef IG_CORE_ATTENTION_SEQUENCE_CUH
#define IG_CORE_ATTENTION_SEQUENCE_CUH

#include "core/attention/geometry.h"
#include "core/attention/span.cuh"

namespace ig {

/* One sequence's rows of the query tensors, or of the key tensors. */
struct Rows {
  int batch;
  int start; /* along the tensor's row axis */
  int count;

  /* Where `row` lies in a map from ig_map_rows (core/sm90/tile_map.h), of sequences up to
   * `longest`. */
  IG_DEVICE BoxCorner corner(int longest, int head, int row) const {
    return {{0, longest + 1 - count + row, head, start + count, batch}};
  }
};

/* A row of a head. Where heads are packed, a tile's rows are of several. */
struct HeadRow {
  int head, row;
};

/* A query head of a sequence. */
struct SequenceHead {
  int sequence, head;

  /* In a tensor whose first axes are those, such as a bias. */
  IG_DEVICE int64_t offset_in(const ig_tensor &tensor) const {
    return sequence * tensor.strides[0] + head * tensor.strides[1];
  }
};

IG_DEVICE int longest_of(const ig_geometry &geometry, int side) {
  return side == IG_QUERIES ? geometry.max_q : geometry.max_k;
}

struct Sequence {
  int index;
  Rows q, k;

  static IG_DEVICE Sequence find(const ig_geometry &geometry, int index) {
    if (geometry.table == nullptr) return longest(geometry, index);
    return of(geometry, index, geometry.table[index]);
  }

  /* As it is in a call without lengths. */
  static IG_DEVICE Sequence longest(const ig_geometry &geometry, int index) {
    return {index, {index, 0, geometry.max_q}, {index, 0, geometry.max_k}};
  }

  static IG_DEVICE Sequence of(const ig_geometry &geometry, int index, ig_sequence_rows rows) {
    const int batch = geometry.packed != 0 ? 0 : index;
    return {index,
            {batch, rows.start[IG_QUERIES], rows.count[IG_QUERIES]},
            {batch, rows.start[IG_KEYS], rows.count[IG_KEYS]}};
  }
};

/* The last sequence for which `reached` holds, or else the first. It holds for those before too. */
template <typename Reached>
IG_DEVICE int last_sequence(const ig_geometry &geometry, Reached reached) {
  int index = 0;
  for (int end = geometry.sequences; end - index > 1;) {
    const int middle = index + (end - index) / 2;
    if (reached(middle)) {
      index = middle;
    } else {
      end = middle;
    }
  }
  return index;
}

/* Whether a tensor's row belongs to a sequence of the table. */
IG_DEVICE bool is_used(const ig_geometry &geometry, int side, int batch, int row) {
  if (geometry.sequences == 0) return false;
  int index = batch;
  if (geometry.packed != 0) {
    index = last_sequence(geometry, [&](int at) { return geometry.table[at].start[side] <= row; });
  }
  const int start = geometry.table[index].start[side];
  return row >= start && row - start < geometry.table[index].count[side];
}

/* Where a sequence's row starts in a [batch, row, head, dim] tensor. */
IG_DEVICE int64_t row_offset(const ig_tensor &tensor, const Rows &rows, int head, int row) {
  return rows.batch * tensor.strides[IG_AXIS_BATCH] +
         (rows.start + row) * tensor.strides[IG_AXIS_ROW] + head * tensor.strides[IG_AXIS_HEAD];
}

/* The same in a [batch, head, row] tensor, such as LSE. */
IG_DEVICE int64_t statistic_offset(const ig_tensor &tensor, const Rows &rows, int head, int row) {
  return rows.batch * tensor.strides[0] + head * tensor.strides[1] +
         (rows.start + row) * tensor.strides[2];
}

}  // namespace ig
#endif
