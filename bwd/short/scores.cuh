/* P and dS of a warp's 16 queries and some keys, from rows in shared memory. */
#ifndef IG_BWD_SHORT_SCORES_CUH
#define IG_BWD_SHORT_SCORES_CUH

#include "bwd/common/score_gradient.cuh"
#include "core/attention/bias_words.cuh"
#include "core/attention/segments.cuh"
#include "core/short/tile.cuh"

namespace ig::short_sequences {

/* A bit for each of a lane's scores among 64 keys, as `hide` takes them. */
struct ScoreBits {
  uint32_t inside[2], visible[2]; /* the sequence, and the band too */

  static IG_DEVICE ScoreBits of(const Mask &mask, int first_row, int first_key) {
    const int lane = lane_index();
    ScoreBits bits = {};
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int row = first_row + row_in_warp(lane, half);
      if (row >= mask.queries) continue;
      bits.inside[half] = columns_before(lane, mask.keys - first_key);
      bits.visible[half] = columns_in_band<false>(lane, mask, row, first_key);
    }
    return bits;
  }

  /* So many keys further, a multiple of 8. */
  IG_DEVICE ScoreBits after(int keys) const {
    const int shift = keys / 4;
    return {{inside[0] >> shift, inside[1] >> shift}, {visible[0] >> shift, visible[1] >> shift}};
  }
};

/* A ScoreTile whose mask is known, and in the biased tier its bias. */
template <typename Shape, ig_tier kTier>
class KnownTile : public ScoreTile<Shape> {
 public:
  using Bias = BiasWords<typename Shape::Element, Shape::kStep>;

  IG_DEVICE KnownTile(const ScoreTile<Shape> &tile, const ScoreBits &bits, const Bias &bias)
      : ScoreTile<Shape>(tile), bits_(bits), bias_(bias) {}

  IG_DEVICE void apply_mask(typename Shape::Scores &values) const {
    hide(values[0], bits_.visible, -kInfinity);
  }

  IG_DEVICE void make_logits(typename Shape::Scores &values) const {
    if constexpr (kTier == IG_TIER_biased) {
      bias_.make_logits(values[0], this->terms());
    } else {
      ScoreTile<Shape>::make_logits(values);
    }
  }

 private:
  const ScoreBits &bits_;
  const Bias &bias_;
};

/* The dot products of the queries from `row` on with the keys from `key` on. The tile of keys ends
 * at `end`, and the columns past that get any values. */
template <int kCount, typename Tile>
IG_DEVICE void multiply(float (&scores)[kCount], const Tile &queries, int row, const Tile &keys,
                        int key, int end) {
  fill(scores, 0);
  queries.for_steps([&](int column) {
    uint32_t left[4];
    queries.read_left(row, column, left);
    IG_UNROLL for (int across = 0; across < 2 * kCount; across += 16) {
      keys.add_dots(scores, across, left, across == 0 || key + across < end ? key + across : key,
                    column);
    }
  });
}

/* Stores a warp's sums of 16 queries by 8 keys into a [batch, query, head, key] tensor, where they
 * exist. */
IG_DEVICE void store_bias_sums(const ig_tensor &tensor, int batch, HeadRow first, int first_key,
                               Quad sums) {
  const int lane = lane_index();
  IG_UNROLL for (int i = 0; i < 4; i++) {
    const int row = first.row + row_in_warp(lane, half_of(i));
    const int key = first_key + lane % 4 * 2 + i % 2;
    if (row >= tensor.shape[IG_AXIS_ROW] || key >= tensor.shape[IG_AXIS_DIM]) continue;
    store_element(
        tensor,
        row_offset(tensor, {batch, 0, 0}, first.head, row) + key * tensor.strides[IG_AXIS_DIM],
        sums.at[i]);
  }
}

}  // namespace ig::short_sequences
#endif
