/* The bias gradient, after any family's backward.
 * Math:  d_bias = dS = P (dO V^T - D), summed over the axes that the bias broadcasts.
 * Tiles: an item is 64 x 64 elements of d_bias, or 64 of a bias with one row. It computes S and dP
 *        again for each tile of scores that shares them and is not hidden.
 * Order: in a part, sequences ascend, within each its query tiles, and within each the heads, in
 *        f32. A bias with one row then adds the tile's 64 rows, ascending. */
#include "bwd/bias/bias_gradient.h"
#include "bwd/common/score_gradient.cuh"
#include "core/portable/epilogue.cuh"
#include "core/portable/mainloop.cuh"

namespace ig::portable {
namespace {

constexpr int kTile = IG_BIAS_TILE;

/* A tile of scores that shares an item's tile of the bias. */
struct Sharer {
  bool exists, is_partial;
  Sequence sequence;
  Step step;
  HeadTerms terms;
};

/* One thread goes through an item's sharers, in shared memory, so that they hold no registers. */
class Sharers {
 public:
  /* `own.rows` is the batch entry of the parts' sums, and its rows. */
  IG_DEVICE void start(const ig_bias_gradient_params &params, const TileOrigin &own,
                       int first_key) {
    own_ = own;
    first_key_ = first_key;
    const ig_bias_parts &parts = params.parts;
    const int indices[] = {own.rows.batch % parts.batch, own.first_row / kTile, own.head};
    int part = own.rows.batch / parts.batch;
    IG_UNROLL for (int axis = IG_AXIS_HEAD; axis >= 0; axis--) {
      const int first = indices[axis] + part % parts.counts[axis] * parts.runs[axis];
      runs_[axis] = {first, first + lesser(parts.runs[axis], INT32_MAX - first)};
      part /= parts.counts[axis];
    }
    head_ = runs_[IG_AXIS_HEAD].begin;
    tiles_ = {};
    find_sequence(params, runs_[IG_AXIS_BATCH].begin);
  }

  IG_DEVICE void take(const ig_bias_gradient_params &params, Sharer &sharer) {
    while (tiles_.size() > 0 && !keys(params).shows(first_key_ / kTile)) advance(params);
    sharer.exists = tiles_.size() > 0;
    if (!sharer.exists) return;
    sharer.is_partial = keys(params).is_partial(first_key_ / kTile);
    const ig_geometry &geometry = params.inputs.geometry;
    const int key_head = head_ / (geometry.heads_q / geometry.heads_k);
    sharer.sequence = sequence_;
    sharer.step = {{sequence_.q, head_, tiles_.begin * kTile}, {sequence_.k, key_head, first_key_}};
    sharer.terms.find<IG_TIER_full>(params.inputs.terms, sequence_, head_);
    advance(params);
  }

  IG_DEVICE const TileOrigin &own() const { return own_; }
  IG_DEVICE int first_key() const { return first_key_; }

 private:
  /* find_sequence has seen to it that the band shows the item's key tile. */
  IG_DEVICE VisibleKeys keys(const ig_bias_gradient_params &params) const {
    const int tile = first_key_ / kTile;
    return {{0, {tile, tile + 1}},
            TileRow::of(params.inputs.tables[IG_QUERIES], sequence_.index, sequence_.q, head_,
                        tiles_.begin)};
  }

  IG_DEVICE void advance(const ig_bias_gradient_params &params) {
    if (++head_ < lesser(runs_[IG_AXIS_HEAD].end, params.inputs.geometry.heads_q)) return;
    head_ = runs_[IG_AXIS_HEAD].begin;
    if (++tiles_.begin == tiles_.end) find_sequence(params, sequence_.index + 1);
  }

  IG_DEVICE void find_sequence(const ig_bias_gradient_params &params, int index) {
    const ig_geometry &geometry = params.inputs.geometry;
    const int end = lesser(runs_[IG_AXIS_BATCH].end, geometry.sequences);
    for (; index < end && tiles_.size() == 0; index++) {
      sequence_ = Sequence::find(geometry, index);
      if (first_key_ >= sequence_.k.count) continue;
      const Span band = Mask::of(geometry, sequence_).query_tiles(first_key_ / kTile, kTile, kTile);
      tiles_ = {greater(band.begin, runs_[IG_AXIS_ROW].begin),
                lesser(band.end, runs_[IG_AXIS_ROW].end)};
    }
  }

  TileOrigin own_;
  Span runs_[IG_AXIS_DIM]; /* the part's sequences, query tiles and heads */
  int first_key_, head_;
  Sequence sequence_;
  Span tiles_; /* the sequence's query tiles that are left */
};

template <typename Element>
struct BiasGradient {
  using Shape = portable::Shape<IG_JOB_d_bias, Element, kTile, kTile, kTile>;
  using Accumulator = float[kTile / 2];
  /* The tiles of f32 leave shared memory for only two blocks on a multiprocessor. On Blackwell,
   * three would leave too few registers. */
  static constexpr int kMinBlocks = sizeof(Element) == sizeof(float) || ptx::kIsBlackwell ? 2 : 3;

  struct Memory {
    union {
      typename ChunkedMainloop<Shape>::Memory mainloop;
      Epilogue<kTile> epilogue;
    };
    Sharers sharers;
    Sharer found[3]; /* the next is written while some warps still use the last */
  };

  static IG_DEVICE void run(const ig_bias_gradient_params &params) {
    auto &memory = ptx::shared_memory<Memory>();
    follow_previous_kernel();
    for (int64_t item = ptx::block_index(); item < params.items; item += ptx::block_count()) {
      ptx::sync_block();
      if (ptx::thread_index() == 0) start(params, memory, item);
      ptx::sync_block();
      Accumulator accumulator = {};
      if (memory.found[0].exists) sum(params, memory, accumulator);
      ptx::sync_block();
      const TileOrigin own = memory.sharers.own();
      memory.epilogue.put(accumulator);
      if (own.rows.count == 1) memory.epilogue.fold_rows();
      memory.epilogue.template store<Element>(
          params.parts.sums, {own.rows, own.head, own.first_row + Shape::fragment_row(0)},
          memory.sharers.first_key());
    }
  }

 private:
  static IG_DEVICE void start(const ig_bias_gradient_params &params, Memory &memory, int64_t item) {
    const int64_t *shape = params.parts.sums.tensor.shape;
    const auto rows = static_cast<int>(shape[IG_AXIS_ROW]);
    const int key_tiles = tiles_for(static_cast<int>(shape[IG_AXIS_DIM]), kTile);
    const int query_tiles = tiles_for(rows, kTile);
    const int64_t plane = item / key_tiles / query_tiles;
    const TileOrigin own = {{static_cast<int>(plane / shape[IG_AXIS_HEAD]), 0, rows},
                            static_cast<int>(plane % shape[IG_AXIS_HEAD]),
                            static_cast<int>(item / key_tiles % query_tiles) * kTile};
    memory.sharers.start(params, own, static_cast<int>(item % key_tiles) * kTile);
    memory.sharers.take(params, memory.found[0]);
  }

  static IG_DEVICE void sum(const ig_bias_gradient_params &params, Memory &memory,
                            Accumulator &accumulator) {
    const ig_attention_inputs &inputs = params.inputs;
    ChunkedMainloop<Shape> mainloop(inputs, memory.mainloop, 0);
    mainloop.start(memory.found[0].step);
    for (int stage = 0; memory.found[stage].exists;) {
      const Sharer &sharer = memory.found[stage];
      stage = stage == 2 ? 0 : stage + 1;
      Sharer &next = memory.found[stage];
      const TileOrigin &queries = sharer.step.own;
      const backward::RowStats<Shape> stats(params.stats, inputs.geometry, sharer.sequence,
                                            queries.head, queries.first_row);
      if (ptx::thread_index() == 0) memory.sharers.take(params, next);
      typename Shape::Scores scores;
      typename Shape::Scores d_scores;
      mainloop.dots(scores, IG_SCORE_OPERAND);
      /* Only now has a barrier shown `next` to all. */
      mainloop.prepare_next(next.step, next.exists);
      const ScoreTile<Shape> score_tile(inputs, sharer.sequence, sharer.terms, queries.first_row,
                                        sharer.step.passing.first_row, sharer.is_partial);
      backward::take_full_gradient<backward::Through::logits, Shape>(
          scores, d_scores, [&] { mainloop.dots(d_scores, IG_VALUE_OPERAND); }, score_tile, stats);
      add_inside(accumulator, d_scores[0], sharer.step);
    }
  }

  /* Selecting keeps a NaN of this sequence out of elements that only others use. */
  static IG_DEVICE void add_inside(Accumulator &accumulator, const Accumulator &d_scores,
                                   const Step &step) {
    const int lane = lane_index();
    const int rows = step.own.rows.count - step.own.first_row - Shape::fragment_row(0);
    const uint32_t keys = columns_before(lane, step.passing.rows.count - step.passing.first_row);
    const uint32_t inside[2] = {row_in_warp(lane, 0) < rows ? keys : 0,
                                row_in_warp(lane, 1) < rows ? keys : 0};
    IG_UNROLL for (int i = 0; i < kTile / 2; i++) {
      if (has_bit(inside, i)) accumulator[i] += d_scores[i];
    }
  }
};

}  // namespace
}  // namespace ig::portable

#define IG_DEFINE(dtype, stem)                                            \
  using Kernel_##dtype = ig::portable::BiasGradient<IG_ELEMENT_##dtype>;  \
  IG_KERNEL(stem##_##dtype, ig_bias_gradient_params, IG_PORTABLE_THREADS, \
            Kernel_##dtype::kMinBlocks, sizeof(Kernel_##dtype::Memory), Kernel_##dtype::run);
IG_FLOAT_DTYPES(IG_DEFINE, ig_bias_gradient)
