/* DqDkDv, the backward's main stage, for up to 64 queries and keys, from sm_80 on.
 * Math:  P = exp(S - LSE); dS = P (dO V^T - D); dV = P^T dO; dK = scale dS^T Q; dQ = scale dS K.
 * Tiles: a block keeps K and V of one head of one sequence, while the group's heads pass. For a
 *        part of the bias gradient it takes a run of sequences, and sums their dS.
 * Warps: they share out the scores, and leave P and dS in shared memory. Each then sums 16 rows of
 *        one slab of dQ, dK and dV.
 * Order: heads ascend, and within each the rows. That is every family's for so short a head. */
#include "bwd/short/scores.cuh"
#include "bwd/short/short.h"

namespace ig::short_sequences {
namespace {

template <typename Element, int kWidth, ig_tier kTier>
class Backward {
  static constexpr int kKeys = kWidth > 0 ? 32 : 16; /* whose scores a warp makes at once */
  static constexpr bool kMayHaveBias = kTier != IG_TIER_plain;
  using Shape = short_sequences::Shape<Element, kKeys>;
  using Tile = short_sequences::Tile<Element, kWidth>;
  using ScoresTile = short_sequences::Tile<Element, 0>;
  using Slab = short_sequences::Slab<kWidth>;

 public:
  static constexpr int kThreads =
      (kWidth > 0 ? IG_SHORT_ROWS / IG_WARP_ROWS : IG_SHORT_BACKWARD_WARPS) * kWarpSize;
  /* For other GPUs the compiler needs more registers. */
  static constexpr int kMinBlocks =
      kWidth == 0 ? 1
                  : (kWidth == 32 ? 4 : 3) - (ptx::kIsBeforeHopper || ptx::kIsBlackwell ? 1 : 0);

  static IG_DEVICE void run(const ig_short_backward_params &params) {
    follow_previous_kernel();
    const ig_geometry &geometry = params.inputs.geometry;
    const auto block = static_cast<uint32_t>(ptx::block_index());
    const auto part = static_cast<int>(block / geometry.heads_k);
    const Backward backward(params, static_cast<int>(block % geometry.heads_k));
    if constexpr (!kMayHaveBias) return backward.run_sequence(Sequence::find(geometry, part));
    backward.for_bias_sums([&](int key) { backward.bias_sums(key) = {}; });
    const int first = part * params.run;
    IG_NO_UNROLL for (int i = 0; i < lesser(params.run, geometry.sequences - first); i++) {
      backward.run_sequence(Sequence::find(geometry, first + i));
    }
    backward.for_bias_sums([&](int key) {
      store_bias_sums(params.bias.sums.tensor, part, {backward.key_head_, backward.row_}, key,
                      backward.bias_sums(key));
    });
  }

 private:
  IG_DEVICE Backward(const ig_short_backward_params &params, int key_head)
      : params_(params),
        inputs_(params.inputs),
        key_head_(key_head),
        slab_(kWidth > 0
                  ? 0
                  : static_cast<int>(static_cast<uint32_t>(warp_index()) / params.fragments)),
        row_((warp_index() - slab_ * params.fragments) * IG_WARP_ROWS) {}

  IG_DEVICE Tile tile(int side, int operand) const { return Tile(params_.operands[side][operand]); }

  IG_DEVICE int slabs() const { return kWidth > 0 ? 1 : params_.slabs; }
  static IG_DEVICE int padded(const Rows &rows) { return tiles_for(rows.count, 16) * 16; }

  IG_DEVICE void load(int side, const Rows &rows, int head) const {
    IG_UNROLL for (int operand = 0; operand < IG_OPERANDS; operand++) {
      tile(side, operand)
          .load(inputs_.operands[side][operand], rows, head, 0, padded(rows),
                ptx::fresh_thread_index(), params_.fragments * slabs() * kWarpSize);
    }
  }

  IG_DEVICE void run_sequence(const Sequence &sequence) const {
    const Span rows =
        sequence.k.count > 0 ? Mask::of(inputs_.geometry, sequence).query_tiles(0, 1) : Span{};
    const int step = params_.step_rows;
    const Span queries = {rows.begin & -step,
                          lesser((rows.end + step - 1) & -step, padded(sequence.q))};
    const int keys = queries.size() > 0 ? padded(sequence.k) : 0;
    const int group = params_.group_heads;
    Slab dk = {};
    Slab dv = {};
    load(IG_KEYS, sequence.k, key_head_);
    IG_NO_UNROLL for (int head = key_head_ * group; head < (key_head_ + 1) * group; head++) {
      load(IG_QUERIES, sequence.q, head);
      const backward::RowStats<Shape> stats(params_.stats, inputs_.geometry, sequence, head, row_);
      portable::finish_loads();
      if (row_ < sequence.q.count) take_gradients(sequence, head, keys, stats);
      ptx::sync_block();
      if (row_ < sequence.q.count) write_dq(sequence, head, keys);
      if (row_ < keys) {
        add_over_queries(dv, ScoresTile(params_.weights), IG_VALUE_OPERAND, queries);
        add_over_queries(dk, ScoresTile(params_.d_scores), IG_SCORE_OPERAND, queries);
      }
      ptx::sync_block();
    }
    store(IG_DK, sequence.k, key_head_, dk);
    store(IG_DV, sequence.k, key_head_, dv);
  }

  IG_DEVICE void take_gradients(const Sequence &sequence, int head, int keys,
                                const backward::RowStats<Shape> &stats) const {
    HeadTerms terms;
    terms.find<kTier>(inputs_.terms, sequence, head);
    const ScoreBits row_bits = ScoreBits::of(Mask::of(inputs_.geometry, sequence), row_, 0);
    IG_NO_UNROLL for (int key = kKeys * slab_; key < keys; key += kKeys * slabs()) {
      BiasWords<Element, kKeys> bias;
      if constexpr (kTier == IG_TIER_biased) bias.load(inputs_.terms, sequence, head, row_, key);
      typename Shape::Scores scores[IG_OPERANDS];
      IG_UNROLL for (int operand = 0; operand < IG_OPERANDS; operand++) {
        multiply(scores[operand][0], tile(IG_QUERIES, operand), row_, tile(IG_KEYS, operand), key,
                 keys);
      }
      auto &weights = scores[IG_SCORE_OPERAND];
      auto &d_scores = scores[IG_VALUE_OPERAND];
      const ScoreBits bits = row_bits.after(key);
      const KnownTile<Shape, kTier> score_tile({inputs_, sequence, terms, row_, key, false}, bits,
                                               bias);
      backward::take_gradient<kTier, Shape>(
          weights, d_scores, [] {}, score_tile, stats);
      if (params_.hides_weights != 0 && stats.has_nan()) hide(weights[0], bits.visible, 0);
      IG_UNROLL for (int across = 0; across < kKeys; across += 16) {
        if (across > 0 && key + across >= keys) break;
        ScoresTile(params_.weights).write(row_, key + across, &weights[0][across / 2]);
        ScoresTile(params_.d_scores).write(row_, key + across, &d_scores[0][across / 2]);
      }
      if (kMayHaveBias && params_.bias.are_made != 0) add_to_bias(key, keys, d_scores[0], bits);
    }
  }

  /* A lane's own sums of the dS of 8 keys. No registers are left for them. */
  IG_DEVICE Quad &bias_sums(int key) const {
    const int rows = row_ / IG_WARP_ROWS * 2 * tiles_for(inputs_.geometry.max_k, 16) + key / 8;
    return reinterpret_cast<Quad *>(
        ScoresTile(params_.bias_sums).at(0, 0))[rows * kWarpSize + steady_lane()];
  }

  /* Calls visit(key) for each of them. */
  template <typename Visit>
  IG_DEVICE void for_bias_sums(Visit visit) const {
    if (params_.bias.are_made == 0 || row_ >= inputs_.geometry.max_q) return;
    IG_NO_UNROLL for (int key = 0; key < tiles_for(inputs_.geometry.max_k, 16) * 16; key += 8) {
      if (key / kKeys % slabs() == slab_) visit(key);
    }
  }

  /* Selecting keeps a NaN of this sequence out of elements that only others use. */
  IG_DEVICE void add_to_bias(int key, int keys, const float (&d_scores)[kKeys / 2],
                             const ScoreBits &bits) const {
    IG_UNROLL for (int across = 0; across < kKeys; across += 8) {
      if (across >= 16 && key + across >= keys) break;
      Quad sums = bias_sums(key + across);
      IG_UNROLL for (int i = across / 2; i < across / 2 + 4; i++) {
        if (has_bit(bits.inside, i)) sums.at[i % 4] += d_scores[i];
      }
      bias_sums(key + across) = sums;
    }
  }

  IG_DEVICE void write_dq(const Sequence &sequence, int head, int keys) const {
    Slab dq = {};
    IG_NO_UNROLL for (int key = 0; key < keys; key += 16) {
      uint32_t left[4];
      ScoresTile(params_.d_scores).read_left(row_, key, left);
      tile(IG_KEYS, IG_SCORE_OPERAND).add_weighted(dq, left, key, slab_ * IG_SLAB);
    }
    store(IG_DQ, sequence.q, head, dq);
  }

  IG_DEVICE void add_over_queries(Slab &sum, const ScoresTile &weights, int operand,
                                  Span queries) const {
    IG_NO_UNROLL for (int query = queries.begin; query < queries.end; query += 16) {
      uint32_t left[4];
      weights.read_left_transposed(query, row_, left);
      tile(IG_QUERIES, operand).add_weighted(sum, left, query, slab_ * IG_SLAB);
    }
  }

  IG_DEVICE void store(int gradient, const Rows &rows, int head, const Slab &sum) const {
    const ig_attention_output &output = params_.outputs[gradient];
    store_slab<Element>(output.tensor, rows, {head, row_}, slab_ * IG_SLAB, sum,
                        [&](int /*half*/, float value) { return value * output.scale; });
  }

  const ig_short_backward_params &params_;
  const ig_attention_inputs &inputs_;
  const int key_head_, slab_, row_;
};

}  // namespace
}  // namespace ig::short_sequences

#define IG_DEFINE(dtype, width, tier)                                               \
  using Kernel_##dtype##_##width##_##tier =                                         \
      ig::short_sequences::Backward<IG_ELEMENT_##dtype, width, IG_TIER_##tier>;     \
  IG_KERNEL(ig_short_backward_##dtype##_##width##_##tier, ig_short_backward_params, \
            Kernel_##dtype##_##width##_##tier::kThreads,                            \
            Kernel_##dtype##_##width##_##tier::kMinBlocks, IG_SHORT_SHARED_BYTES,   \
            Kernel_##dtype##_##width##_##tier::run);
IG_SHORT_KERNELS(IG_DEFINE)
