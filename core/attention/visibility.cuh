/* Which scores of a warp's fragment are visible. Every attention kernel masks by find_visible, in
 * both passes. With kTransposed a fragment's rows are keys, and its columns are queries. */
#ifndef IG_CORE_ATTENTION_VISIBILITY_CUH
#define IG_CORE_ATTENTION_VISIBILITY_CUH

#include "core/attention/band.cuh"
#include "core/attention/score_terms.cuh"

namespace ig {

/* One bit for each of a lane's columns that the band shows to `row`. */
template <bool kTransposed>
IG_DEVICE uint32_t columns_in_band(int lane, const Mask &mask, int row, int first_column) {
  if constexpr (kTransposed) return columns_in(lane, mask.queries_of(row), first_column);
  const uint32_t shown = columns_before(lane, mask.key_end(row) - first_column);
  if (!mask.has_window) return shown;
  return shown & (~columns_before(lane, mask.band_keys(row).begin - first_column) |
                  columns_before(lane, mask.sink_keys - first_column));
}

/* The query and the key lie within a sequence. */
IG_DEVICE bool block_shows(const ig_blocks &blocks, int64_t offset, uint32_t query, uint32_t key) {
  offset += query / blocks.size[IG_QUERIES] * blocks.mask.strides[2] +
            key / blocks.size[IG_KEYS] * blocks.mask.strides[3];
  return static_cast<const uint8_t *>(blocks.mask.data)[offset] != 0;
}

/* As columns_in_band, for the block mask. The row and the columns lie within a sequence. */
template <bool kTransposed>
IG_DEVICE uint32_t columns_in_blocks(const ig_blocks &blocks, int64_t offset, int row,
                                     Span columns) {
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
IG_DEVICE uint32_t columns_in_blocks(const ig_blocks &blocks, int64_t offset, const Mask &mask,
                                     int row, int first_column) {
  const int end = lesser(first_column + kColumns, kTransposed ? mask.queries : mask.keys);
  if (!Span{0, kTransposed ? mask.keys : mask.queries}.holds(row) || end <= first_column) return 0;
  return columns_in_blocks<kTransposed>(blocks, offset, row, {first_column, end});
}

/* Sets a bit for each visible score in a lane's two rows, as `hide` takes them. The fragment has 16
 * rows and kColumns columns from `first_column` on, and columns past the sequence are hidden.
 * is_partial() says whether the block mask hides a part of the fragment's tile. It is a function
 * because, given the flag up front, ptxas takes the whole warp for divergent. row_of(half) gives
 * the place of each of the lane's rows in its sequence. */
template <bool kTransposed, int kColumns, typename IsPartial, typename RowOf>
IG_DEVICE void find_visible_in_rows(uint32_t (&visible)[2], const Mask &mask,
                                    const ig_score_terms &terms, const HeadTerms &head,
                                    IsPartial is_partial, int lane, RowOf row_of,
                                    int first_column) {
  IG_UNROLL for (int half = 0; half < 2; half++) {
    const int row = row_of(half);
    visible[half] = columns_in_band<kTransposed>(lane, mask, row, first_column);
    if (is_partial()) {
      visible[half] &= columns_in_blocks<kTransposed, kColumns>(terms.blocks, head.blocks_offset,
                                                                mask, row, first_column);
    }
  }
}

/* The same for the 16 rows from `first_row` on, where each `pack` stand for one query. */
template <bool kTransposed, int kColumns, typename IsPartial>
IG_DEVICE void find_visible(uint32_t (&visible)[2], const Mask &mask, const ig_score_terms &terms,
                            const HeadTerms &head, IsPartial is_partial, int lane, int first_row,
                            int first_column, uint32_t pack = 1) {
  const auto row_of = [&](int half) {
    return static_cast<int>(static_cast<uint32_t>(first_row + row_in_warp(lane, half)) / pack);
  };
  find_visible_in_rows<kTransposed, kColumns>(visible, mask, terms, head, is_partial, lane, row_of,
                                              first_column);
}

}  // namespace ig
#endif
