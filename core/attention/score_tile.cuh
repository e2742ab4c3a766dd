/* The mask and the options of the scores that a warp holds. */
#ifndef IG_CORE_ATTENTION_SCORE_TILE_CUH
#define IG_CORE_ATTENTION_SCORE_TILE_CUH

#include "core/attention/operands.h"
#include "core/attention/visibility.cuh"

namespace ig {

/* A warp's fragments of one step's scores, in the portable and the wide kernels. Where the block
 * owns keys, their rows are keys. */
template <typename Shape>
class ScoreTile {
  static constexpr int kColumns = Shape::kStep;
  static constexpr bool kTransposed = Shape::kOwnSide == IG_KEYS;

 public:
  /* It takes the block's first owned row, the step's first passing row, and whether the tile table
   * marks the step as partial. */
  IG_DEVICE ScoreTile(const ig_attention_inputs &inputs, const Sequence &sequence,
                      const HeadTerms &head, int own_row, int passing_row, bool is_partial)
      : inputs_(inputs),
        sequence_(sequence),
        head_(head),
        first_row_(own_row + Shape::fragment_row(0)),
        first_column_(passing_row),
        is_partial_(is_partial) {}

  IG_DEVICE const ig_score_terms &terms() const { return inputs_.terms; }
  IG_DEVICE int first_key() const { return kTransposed ? first_row_ : first_column_; }
  IG_DEVICE bool drops() const { return terms().dropout.threshold != 0; }

  /* These two serve the full tier, in which a warp has one fragment. */
  IG_DEVICE void find_kept(uint32_t (&kept)[2]) const {
    static_assert(Shape::kFragments == 1);
    KeepBits<kColumns, kTransposed>::draw(terms(), head_.stream, first_query(), first_key(), kept);
  }

  /* With a softcap, it takes the dot products after take_tanh. */
  IG_DEVICE void make_logits(typename Shape::Scores &values) const {
    static_assert(Shape::kFragments == 1);
    ScorePlace<kTransposed, Shape::kCrowded>(inputs_.geometry, sequence_, first_query(),
                                             first_key())
        .template make_logits<typename Shape::Element>(values[0], terms(), head_);
  }

  /* Puts -inf where the mask hides a score, and in the columns past the sequence. */
  IG_DEVICE void apply_mask(typename Shape::Scores &values) const {
    if (is_partial_ || !is_unmasked(Mask::of(inputs_.geometry, sequence_))) hide_masked(values, 1);
  }

  /* Calls `work`, unless the tile is known to have neither a hidden score nor a large row. */
  template <typename Work>
  IG_DEVICE void unless_ordinary(Work work) const {
    work();
  }

  /* apply_mask without the test for a tile that needs no mask. Each `pack` rows stand for one
   * query. */
  IG_DEVICE void hide_masked(typename Shape::Scores &values, uint32_t pack) const {
    const Mask mask = Mask::of(inputs_.geometry, sequence_);
    const int lane = lane_index();
    const auto is_partial = [&] { return is_partial_; };
    IG_UNROLL for (int fragment = 0; fragment < Shape::kFragments; fragment++) {
      uint32_t visible[2];
      find_visible<kTransposed, kColumns>(visible, mask, terms(), head_, is_partial, lane,
                                          first_row_ + fragment * IG_WARP_ROWS, first_column_,
                                          pack);
      hide(values[fragment], visible, -kInfinity);
    }
  }

 private:
  IG_DEVICE int first_query() const { return kTransposed ? first_column_ : first_row_; }

  IG_DEVICE bool is_unmasked(const Mask &mask) const {
    constexpr int kRows = Shape::kFragments * IG_WARP_ROWS;
    const Span queries = {first_query(), first_query() + (kTransposed ? kColumns : kRows)};
    const Span keys = {first_key(), first_key() + (kTransposed ? kRows : kColumns)};
    return (kTransposed ? queries.end <= mask.queries : keys.end <= mask.keys) &&
           mask.band_holds(queries, keys);
  }

  const ig_attention_inputs &inputs_;
  const Sequence &sequence_;
  const HeadTerms &head_;
  const int first_row_, first_column_;
  const bool is_partial_;
};

}  // namespace ig
#endif
