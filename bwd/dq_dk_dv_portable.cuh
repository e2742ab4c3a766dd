/* DqDkDv, the backward's main stage, from sm_80 on.
 * Math:  P = exp(S - LSE); dS = P (dO V^T - D); dV = P^T dO; dK = scale dS^T Q; dQ = scale dS K.
 * Tiles: some items own kRows keys and their dK and dV, and the others kRows queries and their dQ,
 *        up to 128 columns of each. Both compute S and dP, so no sum leaves its block.
 * Warps: each of four holds a quarter of the owned rows, and all four load.
 * Order: dQ sums key tiles ascending. dK and dV sum the GQA group's heads ascending, and within
 *        each its query tiles. P and dS are rounded to the element type; all sums are f32. */
#ifndef IG_BWD_DQ_DK_DV_PORTABLE_CUH
#define IG_BWD_DQ_DK_DV_PORTABLE_CUH

#include "bwd/score_gradient.cuh"
#include "core/portable/store.cuh"
#include "core/portable/tiling.cuh"

namespace ig::portable {

template <typename Shape>
IG_DEVICE void store_gradient(Outbox<Shape::kWidth> &outbox, const ig_portable_output &output,
                              const Place &own, int first_column,
                              const typename Shape::Sums &sums) {
  IG_UNROLL for (int band = 0; band < Shape::kBands; band++) {
    outbox.put(sums[band]);
    outbox.template store<typename Shape::Element>(
        output, {own.rows, own.head, own.first_row + Shape::band_row(band)}, first_column);
  }
}

template <typename Element, int kDim, ig_tier kTier, int kRows>
struct QueryGradient {
  using Tiles = Tiling<Job::dq, Element, kDim, kTier, kRows>;
  using Shape = typename Tiles::Shape;

  union Memory {
    typename Tiles::Feed::Memory feed;
    Outbox<Shape::kWidth> outbox;
  };

  static IG_DEVICE void run_item(const ig_portable_backward_params &params, Memory &memory,
                                 const WorkPlace &place, int first_column) {
    const ig_portable_inputs &inputs = params.inputs;
    QueryItem<Shape> item;
    if (!item.describe(inputs.geometry, place)) return;
    HeadTerms head;
    head.find<kTier>(inputs.terms, place.sequence, item.head);
    RowStats<Shape::kStep> stats[Shape::kBands];
    IG_UNROLL for (int band = 0; band < Shape::kBands; band++) {
      stats[band].load(params.stats, inputs.geometry, item.sequence, item.head,
                       item.first_row + Shape::band_row(band));
    }
    typename Shape::Sums dq = {};
    typename Tiles::Feed feed(inputs, memory.feed, first_column);
    item.for_steps(feed, [&](int first_key) {
      typename Shape::Scores scores;
      typename Shape::Scores d_scores;
      feed.dots(scores, IG_SCORE_OPERAND);
      feed.dots(d_scores, IG_VALUE_OPERAND);
      IG_UNROLL for (int band = 0; band < Shape::kBands; band++) {
        const Patch<Shape::kStep, false> patch = {
            inputs, item.sequence, head, item.first_row + Shape::band_row(band), first_key};
        take_gradient<Element, kTier, Through::softcap>(scores[band], d_scores[band], patch,
                                                        stats[band]);
      }
      feed.add_passing(dq, d_scores, IG_SCORE_OPERAND);
    });
    ptx::sync_block();
    store_gradient<Shape>(memory.outbox, params.outputs[IG_DQ], item.own(), first_column, dq);
  }
};

template <typename Element, int kDim, ig_tier kTier, int kRows>
struct KeyGradients {
  using Tiles = Tiling<Job::dk_dv, Element, kDim, kTier, kRows>;
  using Shape = typename Tiles::Shape;

  struct Memory {
    union {
      typename Tiles::Feed::Memory feed;
      Outbox<Shape::kWidth> outbox;
    };
    ColumnStats<Shape::kStep> stats[2];
  };

  static IG_DEVICE void run_item(const ig_portable_backward_params &params, Memory &memory,
                                 const WorkPlace &place, int first_column) {
    const Sequence sequence = Sequence::find(params.inputs.geometry, place.sequence);
    const Place own = {sequence.k, place.lane, place.tile * kRows};
    if (own.first_row >= sequence.k.count) return;
    typename Shape::Sums dk = {};
    typename Shape::Sums dv = {};
    sum(params, memory, sequence, own, first_column, dk, dv);
    ptx::sync_block();
    store_gradient<Shape>(memory.outbox, params.outputs[IG_DK], own, first_column, dk);
    store_gradient<Shape>(memory.outbox, params.outputs[IG_DV], own, first_column, dv);
  }

 private:
  static IG_DEVICE void sum(const ig_portable_backward_params &params, Memory &memory,
                            const Sequence &sequence, const Place &own, int first_column,
                            typename Shape::Sums &dk, typename Shape::Sums &dv) {
    const ig_portable_inputs &inputs = params.inputs;
    const ig_geometry &geometry = inputs.geometry;
    const Span tiles =
        Mask::of(geometry, sequence).query_tiles(own.first_row / kRows, Shape::kStep, kRows);
    if (tiles.size() == 0) return;
    const int group = geometry.heads_q / geometry.heads_k;
    const int end_head = (own.head + 1) * group;
    Place next = {sequence.q, own.head * group, tiles.begin * Shape::kStep};
    typename Tiles::Feed feed(inputs, memory.feed, first_column);
    feed.start({own, next});
    memory.stats[0].load(params.stats, geometry, sequence, next.head, next.first_row);
    HeadTerms head;
    IG_NO_UNROLL for (int stage = 0; next.head < end_head; stage ^= 1) {
      const int first_query = next.first_row;
      if (first_query == tiles.begin * Shape::kStep) {
        head.find<kTier>(inputs.terms, sequence.index, next.head);
      }
      next.first_row += Shape::kStep;
      if (next.first_row == tiles.end * Shape::kStep) {
        next = {sequence.q, next.head + 1, tiles.begin * Shape::kStep};
      }
      feed.begin_step({own, next}, next.head < end_head);
      typename Shape::Scores scores;
      typename Shape::Scores d_scores;
      feed.dots(scores, IG_SCORE_OPERAND);
      /* Only now has either feed passed a barrier in this step. */
      if (next.head < end_head) {
        memory.stats[stage ^ 1].load(params.stats, geometry, sequence, next.head, next.first_row);
      }
      feed.dots(d_scores, IG_VALUE_OPERAND);
      IG_UNROLL for (int band = 0; band < Shape::kBands; band++) {
        const Patch<Shape::kStep, true> patch = {inputs, sequence, head, first_query,
                                                 own.first_row + Shape::band_row(band)};
        take_gradient<Element, kTier, Through::softcap>(scores[band], d_scores[band], patch,
                                                        memory.stats[stage]);
      }
      feed.add_passing(dk, d_scores, IG_SCORE_OPERAND);
      feed.add_passing(dv, scores, IG_VALUE_OPERAND);
    }
  }
};

template <typename Element, int kDim, ig_tier kTier, int kRows>
struct Backward {
  using Keys = KeyGradients<Element, kDim, kTier, kRows>;
  using Queries = QueryGradient<Element, kDim, kTier, kRows>;

  union Memory {
    typename Keys::Memory keys;
    typename Queries::Memory queries;
  };
  static_assert(sizeof(Memory) <= kMostSharedBytes);

  /* The items that own keys are the longer ones, so they go first. */
  static IG_DEVICE void run(const ig_portable_backward_params &params) {
    auto &memory = ptx::shared_memory<Memory>();
    follow_previous_kernel();
    const int64_t ticket = for_items<kDim>(
        params.work[IG_KEYS], ptx::block_index(), [&](const WorkPlace &place, int first_column) {
          Keys::run_item(params, memory.keys, place, first_column);
        });
    for_items<kDim>(params.work[IG_QUERIES], ticket, [&](const WorkPlace &place, int first_column) {
      Queries::run_item(params, memory.queries, place, first_column);
    });
  }
};

}  // namespace ig::portable

#define IG_DEFINE_KERNEL(pass, family, dtype, dim, tier, rows)                                    \
  using Kernel = ig::portable::Backward<IG_ELEMENT_##dtype, dim, IG_TIER_##tier, rows>;           \
  IG_KERNEL(IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows), ig_portable_backward_params, \
            IG_PORTABLE_THREADS, 2, sizeof(Kernel::Memory), Kernel::run)

#endif
