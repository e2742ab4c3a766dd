/* Which scores of a warp's fragment are visible. Every attention kernel masks by find_visible, in
 * both passes. With kTransposed a fragment's rows are keys, and its columns are queries. */
#ifndef IG_CORE_ATTENTION_VISIBILITY_CUH
#define IG_CORE_ATTENTION_VISIBILITY_CUH

#include "core/attention/band.cuh"
#include "core/attention/block_mask.cuh"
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

/* Clears the bits of the scores that the block mask or the key ranges hide. It reads only the rows
 * and columns that exist. */
template <bool kTransposed, int kColumns, typename RowOf>
IG_DEVICE void apply_device_masks(uint32_t (&visible)[2], const Mask &mask, const ig_masks &masks,
                                  const HeadTerms &head, Span rows, RowOf row_of,
                                  int first_column) {
  static_assert(IG_BITS_COLUMNS % kColumns == 0);
  const Span columns = {first_column,
                        lesser(first_column + kColumns, kTransposed ? mask.queries : mask.keys)};
  IG_UNROLL for (int half = 0; half < 2; half++) {
    const int row = row_of(half);
    if (!Span{0, kTransposed ? mask.keys : mask.queries}.holds(row)) continue;
    if (masks.blocks.mask.ndim != 0) {
      visible[half] &= columns_in_blocks<kTransposed>(masks.blocks, head.place, row, columns);
    }
    if (kTransposed && masks.ranges.count != 0) {
      visible[half] &= queries_in_ranges(masks.ranges, head.ranges, row, first_column);
    }
  }
  if (!kTransposed && masks.ranges.count != 0) {
    hide_keys_outside_ranges<kColumns>(visible, masks.ranges, head.ranges, rows, row_of, columns);
  }
}

/* By a warp. Sets a bit for each visible score in a lane's two rows, as `hide` takes them. The
 * fragment has 16 rows and kColumns columns from `first_column` on, and columns past the sequence
 * are hidden. is_partial() says whether the tile table marks the fragment's tile so; its first
 * column then exists. It is a function because, given the flag up front, ptxas takes the whole warp
 * for divergent. row_of(half) gives the place of each of the lane's rows in its sequence, and all
 * the warp's lie among `rows`. */
template <bool kTransposed, int kColumns, typename IsPartial, typename RowOf>
IG_DEVICE void find_visible_in_rows(uint32_t (&visible)[2], const Mask &mask,
                                    const ig_score_terms &terms, const HeadTerms &head,
                                    IsPartial is_partial, int lane, Span rows, RowOf row_of,
                                    int first_column) {
  IG_UNROLL for (int half = 0; half < 2; half++) {
    visible[half] = columns_in_band<kTransposed>(lane, mask, row_of(half), first_column);
  }
  if (!is_partial()) return;
  apply_device_masks<kTransposed, kColumns>(visible, mask, terms.masks, head, rows, row_of,
                                            first_column);
}

/* The same for the 16 rows from `first_row` on, where each `pack` stand for one query. */
template <bool kTransposed, int kColumns, typename IsPartial>
IG_DEVICE void find_visible(uint32_t (&visible)[2], const Mask &mask, const ig_score_terms &terms,
                            const HeadTerms &head, IsPartial is_partial, int lane, int first_row,
                            int first_column, uint32_t pack = 1) {
  const auto row_at = [&](int row) {
    return static_cast<int>(static_cast<uint32_t>(first_row + row) / pack);
  };
  const auto row_of = [&](int half) { return row_at(row_in_warp(lane, half)); };
  find_visible_in_rows<kTransposed, kColumns>(visible, mask, terms, head, is_partial, lane,
                                              {row_at(0), row_at(0) + IG_WARP_ROWS}, row_of,
                                              first_column);
}

}  // namespace ig
#endif
