/* The gradient of a bias that only sequences share, for narrow heads in the biased tier. It stands
 * in for bias_gradient_kernels.cu, with the same items, order and bits.
 * Tiles: an item is 64 x 64 elements, and holds their bias while its part's sequences pass.
 * Warps: each of four has 16 queries. Other blocks on the multiprocessor hide the loads. */
#include "bwd/bias/bias_gradient.h"
#include "bwd/short/scores.cuh"

namespace ig::short_sequences {
namespace {

template <typename Element, int kWidth>
class BiasGradient {
  static constexpr int kKeys = 32; /* whose scores a warp makes at once */
  static constexpr int kRuns = IG_BIAS_TILE / kKeys;
  using Shape = short_sequences::Shape<Element, kKeys>;
  using Tile = short_sequences::Tile<Element, kWidth>;

 public:
  static constexpr int kTileElements = IG_BIAS_TILE * (kWidth + 8);

  static IG_DEVICE void run(const ig_bias_gradient_params &params) {
    follow_previous_kernel();
    BiasGradient item(params);
    const int first = item.batch_ / params.parts.batch * params.parts.runs[IG_AXIS_BATCH] +
                      item.batch_ % params.parts.batch;
    const int end =
        first + lesser(params.parts.runs[IG_AXIS_BATCH], params.inputs.geometry.sequences - first);
    IG_UNROLL for (int run = 0; run < kRuns; run++) {
      item.bias_[run].load(params.inputs.terms, Sequence::longest(params.inputs.geometry, first),
                           item.head_, item.row(), item.first_key_ + run * kKeys);
    }
    IG_NO_UNROLL for (int index = first; index < end; index++)
        item.add(Sequence::find(params.inputs.geometry, index));
    item.store();
  }

 private:
  IG_DEVICE explicit BiasGradient(const ig_bias_gradient_params &params)
      : params_(params), inputs_(params.inputs) {
    const ig_geometry &geometry = inputs_.geometry;
    auto item = static_cast<uint32_t>(ptx::block_index());
    const auto take = [&](uint32_t count) {
      const auto index = static_cast<int>(item % count);
      item /= count;
      return index;
    };
    first_key_ = take(tiles_for(geometry.max_k, IG_BIAS_TILE)) * IG_BIAS_TILE;
    first_query_ = take(tiles_for(geometry.max_q, IG_BIAS_TILE)) * IG_BIAS_TILE;
    head_ = take(geometry.heads_q);
    batch_ = static_cast<int>(item);
    key_head_ = head_ / (geometry.heads_q / geometry.heads_k);
  }

  IG_DEVICE int row() const { return first_query_ + own_row(); }
  static IG_DEVICE int own_row() { return warp_index() * IG_WARP_ROWS; }
  static IG_DEVICE Tile tile(int side, int operand) {
    return Tile({(side * IG_OPERANDS + operand) * kTileElements, 0});
  }

  /* Returns the rows that it loads, a multiple of 16. */
  IG_DEVICE int load(int side, const Rows &rows, int head, int first_row) const {
    const int count = lesser<int>(tiles_for(rows.count - first_row, 16) * 16, IG_BIAS_TILE);
    IG_UNROLL for (int operand = 0; operand < IG_OPERANDS; operand++) {
      tile(side, operand)
          .load(inputs_.operands[side][operand], rows, head, first_row, count, ptx::thread_index(),
                IG_PORTABLE_THREADS);
    }
    return count;
  }

  IG_DEVICE void add(const Sequence &sequence) {
    const Mask mask = Mask::of(inputs_.geometry, sequence);
    if (first_key_ >= mask.keys ||
        !mask.query_tiles(first_key_ / IG_BIAS_TILE, IG_BIAS_TILE, IG_BIAS_TILE)
             .holds(first_query_ / IG_BIAS_TILE)) {
      return;
    }
    ptx::sync_block();
    load(IG_QUERIES, sequence.q, head_, first_query_);
    const int keys = load(IG_KEYS, sequence.k, key_head_, first_key_);
    const backward::RowStats<Shape> stats(params_.stats, inputs_.geometry, sequence, head_, row());
    const ScoreBits row_bits = ScoreBits::of(mask, row(), first_key_);
    portable::finish_loads();
    if (row() >= mask.queries) return;
    IG_UNROLL for (int run = 0; run < kRuns; run++) {
      const int key = run * kKeys;
      if (key >= keys) break;
      typename Shape::Scores scores[IG_OPERANDS];
      IG_UNROLL for (int operand = 0; operand < IG_OPERANDS; operand++) {
        multiply(scores[operand][0], tile(IG_QUERIES, operand), own_row(), tile(IG_KEYS, operand),
                 key, keys);
      }
      auto &d_scores = scores[IG_VALUE_OPERAND];
      const ScoreBits bits = row_bits.after(key);
      const HeadTerms terms = {};
      const KnownTile<Shape, IG_TIER_biased> score_tile(
          {inputs_, sequence, terms, row(), first_key_ + key, false}, bits, bias_[run]);
      backward::take_gradient<IG_TIER_biased, Shape>(
          scores[IG_SCORE_OPERAND], d_scores, [] {}, score_tile, stats);
      IG_UNROLL for (int i = 0; i < kKeys / 2; i++) {
        if (has_bit(bits.inside, i)) sums_[key / 2 + i] += d_scores[0][i];
      }
    }
  }

  IG_DEVICE void store() const {
    IG_UNROLL for (int key = 0; key < IG_BIAS_TILE; key += 8) {
      store_bias_sums(params_.parts.sums.tensor, batch_, {head_, row()}, first_key_ + key,
                      quad_of(&sums_[key / 2]));
    }
  }

  const ig_bias_gradient_params &params_;
  const ig_attention_inputs &inputs_;
  int batch_, head_, key_head_, first_query_, first_key_; /* the first is among the parts' sums */
  BiasWords<Element, kKeys> bias_[kRuns];
  float sums_[IG_BIAS_TILE / 2] = {};
};

}  // namespace
}  // namespace ig::short_sequences

#define IG_DEFINE(dtype, width, tier)                                                            \
  using Kernel_##dtype##_##width = ig::short_sequences::BiasGradient<IG_ELEMENT_##dtype, width>; \
  IG_KERNEL(ig_narrow_bias_gradient_##dtype##_##width##_##tier, ig_bias_gradient_params,         \
            IG_PORTABLE_THREADS, 3,                                                              \
            4 * sizeof(uint16_t) * Kernel_##dtype##_##width::kTileElements,                      \
            Kernel_##dtype##_##width::run);
IG_NARROW_BIAS_KERNELS(IG_DEFINE)
