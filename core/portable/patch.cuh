/* The mask and the options of the scores that a warp holds. */
#ifndef IG_CORE_PORTABLE_PATCH_CUH
#define IG_CORE_PORTABLE_PATCH_CUH

#include "core/portable/params.h"
#include "core/score_terms.cuh"

namespace ig::portable {

/* A warp's fragments of one step's scores. Where the block owns keys, their rows are keys. */
template <typename Shape>
class Patch {
  static constexpr int kColumns = Shape::kStep;
  static constexpr bool kTransposed = Shape::kOwnSide == IG_KEYS;

 public:
  /* It takes the block's first owned row and the step's first passing row. */
  IG_DEVICE Patch(const ig_portable_inputs &inputs, const Sequence &sequence, const HeadTerms &head,
                  int own_row, int passing_row)
      : inputs_(inputs),
        sequence_(sequence),
        head_(head),
        first_row_(own_row + Shape::band_row(0)),
        first_column_(passing_row) {}

  IG_DEVICE const ig_score_terms &terms() const { return inputs_.terms; }
  IG_DEVICE bool drops() const { return terms().dropout.threshold != 0; }

  /* These two serve the full tier, which has one band. */
  IG_DEVICE void draw_kept(uint32_t (&kept)[2]) const {
    static_assert(Shape::kBands == 1);
    KeepBits<kColumns, kTransposed>::draw(terms(), head_.stream, first_query(), first_key(), kept);
  }

  /* With a softcap, it takes the dot products after take_tanh. */
  IG_DEVICE void make_logits(typename Shape::Scores &values) const {
    static_assert(Shape::kBands == 1);
    ScorePlace<kTransposed>(inputs_.geometry, sequence_, first_query(), first_key())
        .template make_logits<typename Shape::Element>(values[0], terms(), head_);
  }

  /* Puts -inf where the mask hides a score, and in the columns past the sequence. */
  IG_DEVICE void apply_mask(typename Shape::Scores &values) const {
    const Mask mask = Mask::of(inputs_.geometry, sequence_);
    if (is_clear(mask)) return;
    const int lane = lane_index();
    IG_UNROLL for (int band = 0; band < Shape::kBands; band++) {
      uint32_t visible[2];
      IG_UNROLL for (int half = 0; half < 2; half++) {
        const int row = first_row_ + band * IG_WARP_ROWS + row_in_warp(lane, half);
        if constexpr (kTransposed) {
          visible[half] = columns_in(lane, mask.queries_of(row), first_column_);
        } else {
          visible[half] = columns_in(lane, mask.band_keys(row), first_column_) |
                          columns_before(lane, mask.sink_end(row) - first_column_);
        }
      }
      hide(values[band], visible, -kInfinity);
    }
  }

 private:
  IG_DEVICE int first_query() const { return kTransposed ? first_column_ : first_row_; }
  IG_DEVICE int first_key() const { return kTransposed ? first_row_ : first_column_; }

  IG_DEVICE bool is_clear(const Mask &mask) const {
    constexpr int kRows = Shape::kBands * IG_WARP_ROWS;
    const int last_query = first_query() + (kTransposed ? kColumns : kRows) - 1;
    const int last_key = first_key() + (kTransposed ? kRows : kColumns) - 1;
    return (kTransposed ? last_query < mask.queries : last_key < mask.keys) &&
           last_key - first_query() <= mask.high && first_key() - last_query >= mask.low;
  }

  const ig_portable_inputs &inputs_;
  const Sequence &sequence_;
  const HeadTerms &head_;
  const int first_row_, first_column_;
};

}  // namespace ig::portable
#endif
