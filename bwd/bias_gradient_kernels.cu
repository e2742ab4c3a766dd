/* The bias gradient, after either family's backward.
 * Math:  d_bias = dS = P (dO V^T - D), summed over the axes that the bias broadcasts.
 * Tiles: an item is 64 x 64 elements of d_bias, or 64 of a bias with one row. It computes S and dP
 *        again for each tile of scores that shares them and is not hidden.
 * Order: sequences ascend, within each its query tiles, and within each the heads, in f32. A bias
 *        with one row then adds the tile's 64 rows, ascending. */
#include "bwd/score_gradient.cuh"
#include "core/portable/store.cuh"

namespace ig::portable {
namespace {

constexpr int kTile = IG_BIAS_TILE;

/* Goes through the tiles of scores that share one tile of the bias. */
class Sharers {
 public:
  /* `own.rows` is the bias's batch entry and its rows. */
  IG_DEVICE Sharers(const ig_bias_gradient_params &params, const Place &own, int first_key)
      : params_(params), own_(own), first_key_(first_key) {
    find_sequence(own.rows.batch);
  }

  IG_DEVICE bool exists() const { return tiles_.size() > 0; }
  IG_DEVICE const Sequence &sequence() const { return sequence_; }

  IG_DEVICE Step step() const {
    const ig_geometry &geometry = params_.inputs.geometry;
    const int key_head = exists() ? head_ / (geometry.heads_q / geometry.heads_k) : 0;
    return {{sequence_.q, head_, tiles_.begin * kTile}, {sequence_.k, key_head, first_key_}};
  }

  IG_DEVICE void advance() {
    if (shares(IG_AXIS_HEAD) && ++head_ < params_.inputs.geometry.heads_q) return;
    head_ = own_.head;
    if (++tiles_.begin == tiles_.end) find_sequence(sequence_.index + 1);
  }

 private:
  IG_DEVICE bool shares(int axis) const { return params_.d_bias.tensor.shape[axis] == 1; }

  IG_DEVICE void find_sequence(int index) {
    const ig_geometry &geometry = params_.inputs.geometry;
    const int end = shares(IG_AXIS_BATCH) ? geometry.sequences : own_.rows.batch + 1;
    for (; index < end && !exists(); index++) {
      sequence_ = Sequence::find(geometry, index);
      if (first_key_ >= sequence_.k.count) continue;
      tiles_ = Mask::of(geometry, sequence_).query_tiles(first_key_ / kTile, kTile, kTile);
      if (shares(IG_AXIS_ROW)) continue;
      const int tile = own_.first_row / kTile;
      tiles_ = {tile, tiles_.holds(tile) ? tile + 1 : tile};
    }
  }

  const ig_bias_gradient_params &params_;
  const Place &own_;
  const int first_key_;
  Sequence sequence_ = {};
  Span tiles_ = {}; /* the sequence's query tiles that are left */
  int head_ = own_.head;
};

template <typename Element>
struct BiasGradient {
  using Shape = portable::Shape<Job::d_bias, Element, kTile, kTile, kTile>;
  using Sums = float[kTile / 2];

  union Memory {
    typename ChunkedFeed<Shape>::Memory feed;
    Outbox<kTile> outbox;
  };

  static IG_DEVICE void run(const ig_bias_gradient_params &params) {
    auto &memory = ptx::shared_memory<Memory>();
    const int64_t *shape = params.d_bias.tensor.shape;
    const auto rows = static_cast<int>(shape[IG_AXIS_ROW]);
    const int key_tiles = tiles_for(static_cast<int>(shape[IG_AXIS_DIM]), kTile);
    const int query_tiles = tiles_for(rows, kTile);
    follow_previous_kernel();
    for (int64_t item = ptx::block_index(); item < params.items; item += ptx::block_count()) {
      const int64_t lane = item / key_tiles / query_tiles;
      const Place own = {{static_cast<int>(lane / shape[IG_AXIS_HEAD]), 0, rows},
                         static_cast<int>(lane % shape[IG_AXIS_HEAD]),
                         static_cast<int>(item / key_tiles % query_tiles) * kTile};
      const int first_key = static_cast<int>(item % key_tiles) * kTile;
      Sums sums = {};
      ptx::sync_block();
      sum(params, memory, own, first_key, sums);
      ptx::sync_block();
      memory.outbox.put(sums);
      if (rows == 1) memory.outbox.fold_rows();
      memory.outbox.template store<Element>(
          params.d_bias, {own.rows, own.head, own.first_row + Shape::band_row(0)}, first_key);
    }
  }

 private:
  static IG_DEVICE void sum(const ig_bias_gradient_params &params, Memory &memory, const Place &own,
                            int first_key, Sums &sums) {
    const ig_portable_inputs &inputs = params.inputs;
    Sharers sharers(params, own, first_key);
    ChunkedFeed<Shape> feed(inputs, memory.feed, 0);
    if (sharers.exists()) feed.start(sharers.step());
    while (sharers.exists()) {
      const Sequence sequence = sharers.sequence();
      const Place queries = sharers.step().own;
      const int first_query = queries.first_row + Shape::band_row(0);
      HeadTerms head;
      head.find<IG_TIER_full>(inputs.terms, sequence.index, queries.head);
      const RowStats<Shape> stats(params.stats, inputs.geometry, sequence, queries);
      sharers.advance();
      feed.begin_step(sharers.step(), sharers.exists());
      typename Shape::Scores scores;
      typename Shape::Scores d_scores;
      feed.dots(scores, IG_SCORE_OPERAND);
      const Patch<Shape> patch(inputs, sequence, head, queries.first_row, first_key);
      take_full_gradient<Through::logits>(scores, d_scores, feed, patch, stats);
      /* Selecting keeps a NaN of this sequence out of elements that only others use. */
      const int lane = lane_index();
      uint32_t inside[2];
      IG_UNROLL for (int half = 0; half < 2; half++) {
        const bool exists = first_query + row_in_warp(lane, half) < sequence.q.count;
        inside[half] = exists ? columns_before(lane, sequence.k.count - first_key) : 0;
      }
      IG_UNROLL for (int i = 0; i < kTile / 2; i++) {
        if (has_bit(inside, i)) sums[i] += d_scores[0][i];
      }
    }
  }
};

}  // namespace
}  // namespace ig::portable

#define IG_DEFINE_BIAS_GRADIENT(dtype, min_blocks)                                              \
  IG_KERNEL(ig_bias_gradient_##dtype, ig_bias_gradient_params, IG_PORTABLE_THREADS, min_blocks, \
            sizeof(ig::portable::BiasGradient<IG_ELEMENT_##dtype>::Memory),                     \
            ig::portable::BiasGradient<IG_ELEMENT_##dtype>::run)

IG_DEFINE_BIAS_GRADIENT(bf16, 3);
IG_DEFINE_BIAS_GRADIENT(f16, 3);
IG_DEFINE_BIAS_GRADIENT(f32, 2);
