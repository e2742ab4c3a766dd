/* DqDkDv, the backward's main stage, from sm_80 on.
 * Math:  P = exp(S - LSE); dS = P (dO V^T - D); dV = P^T dO; dK = scale dS^T Q; dQ = scale dS K.
 * Tiles: some items own kRows keys and their dK and dV, and the others kRows queries and their dQ,
 *        up to 128 columns of each. Both compute S and dP, so no sum leaves its block.
 * Warps: each of four holds a quarter of the owned rows, and all four load. But see paired.cuh.
 * Order: dQ sums key tiles ascending. dK and dV sum the GQA group's heads ascending, and within
 *        each its query tiles. P and dS are rounded to the element type; all sums are f32. */
#ifndef IG_BWD_PORTABLE_KERNEL_CUH
#define IG_BWD_PORTABLE_KERNEL_CUH

#include "bwd/common/score_gradient.cuh"
#include "bwd/portable/paired.cuh"
#include "bwd/portable/params.h"
#include "core/plan/variants.h"
#include "core/portable/epilogue.cuh"
#include "core/portable/tiling.cuh"

namespace ig::portable {

template <typename Shape>
IG_DEVICE void store_gradient(Epilogue<Shape::kWidth> &epilogue, const ig_attention_output &output,
                              const TileOrigin &own, int first_column,
                              const typename Shape::Accumulator &accumulator) {
  IG_UNROLL for (int fragment = 0; fragment < Shape::kFragments; fragment++) {
    epilogue.template write<typename Shape::Element>(
        accumulator[fragment], output,
        {own.rows, own.head, own.first_row + Shape::fragment_row(fragment)}, first_column);
  }
}

template <typename Element, int kDim, ig_tier kTier, int kRows>
struct QueryGradient {
  using Tiles = Tiling<IG_JOB_dq, Element, kDim, kTier, kRows>;
  using Shape = typename Tiles::Shape;

  struct Memory {
    union {
      typename Tiles::Mainloop::Memory mainloop;
      Epilogue<Shape::kWidth> epilogue;
    };
    QueryItem<Shape, kTier> item;
  };

  static IG_DEVICE void run_item(const ig_portable_backward_params &params, Memory &memory) {
    const ig_attention_inputs &inputs = params.inputs;
    const auto &item = memory.item;
    const backward::RowStats<Shape> stats(params.stats, inputs.geometry, item.sequence, item.head,
                                          item.first_row);
    if (kTier == IG_TIER_plain && ptx::any(stats.has_mark()) && lane_index() == 0)
      memory.item.unmasked[fresh_warp_index()] = {};
    ptx::sync_warp();
    typename Shape::Accumulator dq = {};
    typename Tiles::Mainloop mainloop(inputs, memory.mainloop, item.first_column);
    item.for_steps(
        inputs, mainloop, [] {},
        [&](typename Shape::Scores &scores, const JudgedTile<Shape> &score_tile) {
          typename Shape::Scores d_scores;
          backward::take_gradient<kTier, Shape>(
              scores, d_scores, [&] { mainloop.dots(d_scores, IG_VALUE_OPERAND); }, score_tile,
              stats);
          mainloop.add_passing(dq, d_scores, IG_SCORE_OPERAND);
        });
    ptx::sync_block();
    store_gradient<Shape>(memory.epilogue, params.outputs[IG_DQ], item.own(), item.first_column,
                          dq);
  }
};

template <typename Element, int kDim, ig_tier kTier, int kRows>
struct KeyGradients {
  using Tiles = Tiling<IG_JOB_dk_dv, Element, kDim, kTier, kRows>;
  static constexpr bool kPaired = kTier == IG_TIER_plain && kDim > IG_SLAB;
  using Shape =
      std::conditional_t<kPaired, PairedShape<typename Tiles::Shape>, typename Tiles::Shape>;
  using Mainloop = std::conditional_t<kPaired, PairedMainloop<Shape>, typename Tiles::Mainloop>;
  using Sums = typename Shape::Accumulator[kPaired ? 1 : IG_OPERANDS];

  struct Item {
    Sequence sequence;
    TileOrigin own;
    int first_column;
    int64_t first_pair; /* of the sequence, in a head's statistics */
    GroupAscent passing;
    Span unmasked[kWarps]; /* the query tiles that need no mask, for each warp */

    /* False if the sequence has no such tile. */
    IG_DEVICE bool describe(const ig_attention_inputs &inputs, const WorkPlace &place) {
      const ig_geometry &geometry = inputs.geometry;
      sequence = Sequence::find(geometry, place.sequence);
      own = {sequence.k, place.head_set, place.tile * kRows};
      first_pair = first_row_block<2>(geometry, IG_QUERIES, sequence.index, sequence.q.start);
      passing =
          GroupAscent::of(geometry, sequence, place.head_set, place.tile, kRows, Shape::kStep);
      constexpr int kWarpRows = Shape::kFragments * IG_WARP_ROWS;
      IG_NO_UNROLL for (int warp = 0; warp < kWarps; warp++) {
        const Span tiles =
            Mask::of(geometry, sequence)
                .unmasked_query_tiles(own.first_row + (kPaired ? warp / 2 : warp) * kWarpRows,
                                      kWarpRows, Shape::kStep);
        unmasked[warp] = {tiles.begin, lesser(tiles.end, sequence.q.count / Shape::kStep)};
      }
      return own.first_row < sequence.k.count;
    }
  };

  struct Memory {
    union {
      typename Mainloop::Memory mainloop;
      Epilogue<Shape::kWidth> epilogue;
    };
    Item item;
    backward::ColumnStats<Shape::kStep> stats[2];
    HeadTerms terms[2];
    bool is_partial[2];
  };

  static IG_DEVICE void run_item(const ig_portable_backward_params &params, Memory &memory) {
    const Item &item = memory.item;
    Sums sums = {};
    sum(params, memory, sums);
    ptx::sync_block();
    const auto store = [&](int gradient, const typename Shape::Accumulator &own) {
      store_gradient<Shape>(memory.epilogue, params.outputs[gradient], item.own, item.first_column,
                            own);
    };
    if constexpr (kPaired) {
      store(IG_DK + Mainloop::summed(), sums[0]);
    } else {
      store(IG_DK, sums[IG_SCORE_OPERAND]);
      store(IG_DV, sums[IG_VALUE_OPERAND]);
    }
  }

 private:
  static IG_DEVICE void sum(const ig_portable_backward_params &params, Memory &memory, Sums &sums) {
    const ig_attention_inputs &inputs = params.inputs;
    const Item &item = memory.item;
    const ig_tile_table none = {};
    const ig_tile_table &table = kHasTable<kTier> ? inputs.tables[IG_KEYS] : none;
    GroupAscent::HeadTile next = item.passing.first(table);
    if (!item.passing.goes_on(next)) return;
    const auto next_step = [&] {
      return Step{item.own, {item.sequence.q, next.head, next.tile * Shape::kStep}};
    };
    const auto prepare = [&](int stage, bool wanted, bool is_new_head) {
      memory.stats[stage].load_if(wanted, params.stats,
                                  item.first_pair +
                                      static_cast<uint32_t>(next.head) * params.stats.per_head +
                                      static_cast<uint32_t>(next.tile * (Shape::kStep / 2)),
                                  item.sequence.q.count - next.tile * Shape::kStep);
      if (kTier != IG_TIER_full || !wanted || ptx::thread_index() != IG_PORTABLE_THREADS - 1)
        return;
      memory.is_partial[stage] = item.passing.tiles(table, next.head).is_partial(next.tile);
      if (is_new_head) {
        memory.terms[stage].template find<kTier>(inputs.terms, item.sequence, next.head);
      } else {
        memory.terms[stage] = memory.terms[stage ^ 1];
      }
    };
    Mainloop mainloop(inputs, memory.mainloop, item.first_column);
    prepare(0, true, true);
    mainloop.start(next_step());
    IG_NO_UNROLL for (int stage = 0; item.passing.goes_on(next); stage ^= 1) {
      typename Shape::Scores scores;
      mainloop.dots(scores, IG_SCORE_OPERAND);
      const GroupAscent::HeadTile current = next;
      const bool is_partial = kHasTable<kTier> && memory.is_partial[stage];
      const Span unmasked = item.unmasked[fresh_warp_index()];
      const bool has_mark = kTier == IG_TIER_plain && memory.stats[stage].has_mark();
      const bool is_rare = ptx::any(has_mark || is_partial || !unmasked.holds(current.tile));
      next = item.passing.after(table, current);
      const bool has_next = item.passing.goes_on(next);
      /* Only now has every kind of mainloop passed a barrier in this step, so that no warp still
       * reads the other stage. */
      prepare(stage ^ 1, has_next, next.head != current.head);
      if constexpr (!kPaired) mainloop.prepare_next(next_step(), has_next);
      const JudgedTile<Shape> score_tile(
          {inputs, item.sequence, memory.terms[stage], item.own.first_row,
           current.tile * Shape::kStep, is_partial},
          is_rare);
      if constexpr (kPaired) {
        mainloop.add_gradient(sums[0], scores, score_tile, memory.stats[stage], has_next,
                              next_step);
      } else {
        typename Shape::Scores d_scores;
        backward::take_gradient<kTier, Shape>(
            scores, d_scores, [&] { mainloop.dots(d_scores, IG_VALUE_OPERAND); }, score_tile,
            memory.stats[stage]);
        mainloop.add_passing(sums[IG_SCORE_OPERAND], d_scores, IG_SCORE_OPERAND);
        mainloop.add_passing(sums[IG_VALUE_OPERAND], scores, IG_VALUE_OPERAND);
      }
    }
  }
};

template <typename Element, int kDim, ig_tier kTier, int kRows>
struct Backward {
  using Keys = KeyGradients<Element, kDim, kTier, kRows>;
  using Queries = QueryGradient<Element, kDim, kTier, ig_portable_dq_rows(kTier, kRows)>;

  struct Memory {
    union {
      typename Keys::Memory keys;
      typename Queries::Memory queries;
    };
    Queue queue;
  };
  static_assert(sizeof(Memory) <= kMostSharedBytes);

  /* The items that own keys are the longer ones, so they go first. */
  static IG_DEVICE void run(const ig_portable_backward_params &params) {
    auto &memory = ptx::shared_memory<Memory>();
    Queue &queue = memory.queue;
    queue.start();
    while (queue.draw<kDim>(params.inputs, params.work[IG_KEYS], memory.keys.item)) {
      Keys::run_item(params, memory.keys);
    }
    while (queue.draw<kDim>(params.inputs, params.work[IG_QUERIES], memory.queries.item)) {
      Queries::run_item(params, memory.queries);
    }
  }
};

}  // namespace ig::portable

#define IG_DEFINE_KERNEL(pass, family, dtype, dim, tier, rows)                                    \
  using Kernel = ig::portable::Backward<IG_ELEMENT_##dtype, dim, IG_TIER_##tier, rows>;           \
  IG_KERNEL(IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows), ig_portable_backward_params, \
            IG_PORTABLE_THREADS, 2, sizeof(Kernel::Memory), Kernel::run)

#endif
