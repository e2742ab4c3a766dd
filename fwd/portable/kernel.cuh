/* Attention forward, from sm_80 on.
 * Math:  S = logits of Q K^T; LSE = log sum_j exp(S_j); O = exp(S - LSE) V. See docs/semantics.md.
 * Tiles: an item is kRows queries of one head, a split of their keys and up to 128 columns of O.
 *        See docs/internals/kernels.md.
 * Warps: each of four holds a quarter of the queries, and all four load.
 * Order: key tiles ascend, summed in f32. P is rounded to the element type. */
#ifndef IG_FWD_PORTABLE_KERNEL_CUH
#define IG_FWD_PORTABLE_KERNEL_CUH

#include "core/attention/score_tile.cuh"
#include "core/plan/variants.h"
#include "core/portable/epilogue.cuh"
#include "core/portable/tiling.cuh"
#include "fwd/common/statistics.cuh"
#include "fwd/common/weights.cuh"
#include "fwd/portable/params.h"

namespace ig::portable {

template <typename Element, int kDim, ig_tier kTier, int kRows>
class Forward {
  using Tiles = Tiling<IG_JOB_output, Element, kDim, kTier, kRows>;
  using Shape = typename Tiles::Shape;
  using Mainloop = typename Tiles::Mainloop;
  using Item = QueryItem<Shape, kTier>;
  static constexpr bool kFull = kTier == IG_TIER_full;

 public:
  struct Memory {
    union {
      typename Mainloop::Memory mainloop;
      Epilogue<Shape::kWidth> epilogue;
    };
    Queue queue;
    Item item;
  };
  static_assert(sizeof(Memory) <= kMostSharedBytes);

  static IG_DEVICE void run(const ig_portable_forward_params &params) {
    auto &memory = ptx::shared_memory<Memory>();
    memory.queue.start();
    while (memory.queue.template draw<kDim>(params.inputs, params.work, memory.item)) {
      Forward(params, memory.item).run_item(memory);
    }
  }

 private:
  IG_DEVICE Forward(const ig_portable_forward_params &params, const Item &item)
      : params_(params), item_(item) {}

  IG_DEVICE void run_item(Memory &memory) {
    clear(accumulator_);
    IG_UNROLL for (int fragment = 0; fragment < Shape::kFragments; fragment++) softmax_[fragment]
        .start_empty();
    Mainloop mainloop(params_.inputs, memory.mainloop, item_.first_column);
    item_.for_steps(mainloop, [&](int first_key, bool is_partial) {
      typename Shape::Scores scores;
      mainloop.dots(scores, IG_SCORE_OPERAND);
      const ScoreTile<Shape> score_tile(params_.inputs, item_.sequence, item_.terms,
                                        item_.first_row, first_key, is_partial);
      forward::take_weights(scores, score_tile, softmax_, accumulator_);
      mainloop.add_passing(accumulator_, scores, IG_VALUE_OPERAND);
    });
    ptx::sync_block();
    /* nvcc would not unroll a loop this large, and would put the accumulator in memory. */
    static_assert(Shape::kFragments <= 2);
    store(memory.epilogue, 0);
    if constexpr (Shape::kFragments > 1) store(memory.epilogue, 1);
  }

  IG_DEVICE void store(Epilogue<Shape::kWidth> &epilogue, int fragment) {
    const Rows &rows = item_.sequence.q;
    const int head = item_.split * params_.inputs.geometry.heads_q + item_.head;
    const ig_tensor &sink = params_.statistics.sink;
    const int row = item_.first_row + Shape::fragment_row(fragment);
    RowTotals totals = softmax_[fragment].totals();
    if (sink.ndim != 0) totals.add_sink(load_sink(sink, head));
    IG_UNROLL for (int i = 0; i < Shape::kWidth / 2; i++) {
      accumulator_[fragment][i] *= totals.inverse[half_of(i)];
    }
    if (forward::needs_o(params_.inputs.splits, totals)) {
      epilogue.put(accumulator_[fragment]);
      epilogue.template store<Element>(params_.o, {rows, head, row}, item_.first_column);
    }
    const int lane = lane_index();
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int own = row + row_in_warp(lane, half);
      if (item_.first_column == 0 && lane % 4 == 0 && own < rows.count) {
        forward::store_statistics(params_.statistics, rows, head, own, totals, half);
      }
    }
  }

  const ig_portable_forward_params &params_;
  const Item &item_;
  OnlineSoftmax<kFull> softmax_[Shape::kFragments];
  typename Shape::Accumulator accumulator_;
};

}  // namespace ig::portable

#define IG_DEFINE_KERNEL(pass, family, dtype, dim, tier, rows)                                   \
  using Kernel = ig::portable::Forward<IG_ELEMENT_##dtype, dim, IG_TIER_##tier, rows>;           \
  IG_KERNEL(IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows), ig_portable_forward_params, \
            IG_PORTABLE_THREADS, 2, sizeof(Kernel::Memory), Kernel::run)

#endif
