/* Which scores of a warp's fragment are visible. */
#ifndef IG_CORE_ATTENTION_VISIBILITY_CUH
#define IG_CORE_ATTENTION_VISIBILITY_CUH

#include "core/attention/band.cuh"
#include "core/attention/block_mask.h"
#include "core/attention/fragment.cuh"

namespace ig {

/* Those that the band shows to `row`. With kTransposed the row is a key. */
template <bool kTransposed>
IG_DEVICE uint32_t columns_in_band(int lane, const Mask &mask, int row, int first_column) {
  if constexpr (kTransposed) return columns_in(lane, mask.queries_of(row), first_column);
  return columns_in(lane, mask.band_keys(row), first_column) |
         columns_before(lane, mask.sink_end(row) - first_column);
}

IG_DEVICE int64_t block_offset(const ig_blocks &blocks, int sequence, int head) {
  return sequence * blocks.mask.strides[0] + head * blocks.mask.strides[1];
}

/* One bit for each of a lane's columns that the blocks show to `row`, as `hide` takes them. With
 * kTransposed the row is a key. The row and the columns lie within a sequence. */
template <bool kTransposed>
IG_DEVICE uint32_t columns_shown(const ig_blocks &blocks, int64_t offset, int row, Span columns) {
  const auto height = static_cast<uint32_t>(blocks.size[kTransposed ? IG_KEYS : IG_QUERIES]);
  const int width = blocks.size[kTransposed ? IG_QUERIES : IG_KEYS];
  const int64_t stride = blocks.mask.strides[kTransposed ? 2 : 3];
  const auto first = static_cast<int>(static_cast<uint32_t>(columns.begin) / width);
  offset += static_cast<uint32_t>(row) / height * blocks.mask.strides[kTransposed ? 3 : 2] +
            first * stride;
  const int lane = lane_index();
  uint32_t shown = 0;
  IG_NO_UNROLL for (int at = first * width; at < columns.end; at += width, offset += stride) {
    if (static_cast<const uint8_t *>(blocks.mask.data)[offset] != 0) {
      shown |= columns_in(lane, {at, at + width}, columns.begin);
    }
  }
  return shown;
}

/* The same for any row and columns, of which it reads only those that exist. */
template <bool kTransposed, int kColumns>
IG_DEVICE uint32_t columns_shown(const ig_blocks &blocks, int64_t offset, const Mask &mask, int row,
                                 int first_column) {
  const int end = lesser(first_column + kColumns, kTransposed ? mask.queries : mask.keys);
  if (!Span{0, kTransposed ? mask.keys : mask.queries}.holds(row) || end <= first_column) return 0;
  return columns_shown<kTransposed>(blocks, offset, row, {first_column, end});
}

}  // namespace ig
#endif
