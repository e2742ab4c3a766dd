/* Attention forward, from sm_80 on.
 * Math:  S = logits of Q K^T; LSE = log sum_j exp(S_j); O = exp(S - LSE) V. See docs/semantics.md.
 * Tiles: an item is kRows queries of one head, a split of their keys and up to 128 columns of O.
 *        See docs/internals/kernels.md.
 * Warps: each of four holds a quarter of the queries, and all four load.
 * Order: key tiles ascend within a segment, summed in f32, and segments are folded ascending. P is
 *        rounded to the element type. */
#ifndef IG_FWD_PORTABLE_KERNEL_CUH
#define IG_FWD_PORTABLE_KERNEL_CUH

#include "core/attention/score_tile.cuh"
#include "core/plan/variants.h"
#include "core/portable/epilogue.cuh"
#include "core/portable/tiling.cuh"
#include "fwd/common/inline_check.cuh"
#include "fwd/common/weights.cuh"
#include "fwd/portable/params.h"

namespace ig::portable {

template <typename Element, int kDim, ig_tier kTier, int kRows>
class Forward {
  using Tiles = Tiling<IG_JOB_output, Element, kDim, kTier, kRows>;
  using Shape = typename Tiles::Shape;
  using Mainloop = typename Tiles::Mainloop;
  using Item = QueryItem<Shape, kTier>;
  using Weights = forward::Weights<kTier == IG_TIER_full, Shape::kFragments, 1, Shape::kWidth / 2>;

 public:
  static constexpr int kBlocksPerSm = Shape::kBlocksPerSm;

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
    forward::check_inline<IG_PORTABLE_THREADS>(params.check, params.inputs.geometry,
                                               params.outputs);
    typename Weights::Earlier earlier;
    memory.queue.start();
    while (memory.queue.template draw<kDim>(params.inputs, params.work, memory.item)) {
      Forward(params, memory.item, earlier).run_item(memory);
    }
  }

 private:
  IG_DEVICE Forward(const ig_portable_forward_params &params, const Item &item,
                    typename Weights::Earlier &earlier)
      : params_(params), item_(item), weights_(earlier) {}

  IG_DEVICE void run_item(Memory &memory) {
    clear(accumulator_);
    Mainloop mainloop(params_.inputs, memory.mainloop, item_.first_column);
    item_.for_steps(
        params_.inputs, mainloop, [&] { weights_.cross_border(accumulator_); },
        [&](typename Shape::Scores &scores, const JudgedTile<Shape> &score_tile) {
          Weights::shape(scores, score_tile);
          score_tile.apply_mask(scores);
          weights_.take(scores, score_tile, accumulator_);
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
    const int row = item_.first_row + Shape::fragment_row(fragment);
    const int lane = lane_index();
    const ig_attention_inputs &inputs = params_.inputs;
    const ig_tensor &sink = params_.outputs.sink;
    RowSums sums[2];
    weights_.finish(fragment, sums, accumulator_);
    RowTotals totals = {};
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const HeadRow own = {item_.head, row + row_in_warp(lane, half)};
      totals.set(half, sums[half]);
      if (sink.ndim != 0) totals.add_sink(half, load_sink(sink, own.head));
      totals.inverse[half] *= inputs.terms.dropout.keep_scale;
      if (own.row >= rows.count) continue;
      if (item_.parts.is_split()) {
        forward::store_part(inputs.splits, item_.parts.index(inputs.geometry, own.head, own.row),
                            sums[half], item_.first_column, half, accumulator_[fragment]);
      } else if (item_.first_column == 0 && lane % 4 == 0) {
        forward::store_statistics(params_.outputs, rows, own, totals.lse[half],
                                  sums[half].max_logit);
      }
    }
    if (item_.parts.is_split()) return;
    IG_UNROLL for (int i = 0; i < Shape::kWidth / 2; i++) {
      accumulator_[fragment][i] = totals.output(half_of(i), accumulator_[fragment][i]);
    }
    epilogue.template write<Element>(accumulator_[fragment], params_.o, {rows, item_.head, row},
                                     item_.first_column);
  }

  const ig_portable_forward_params &params_;
  const Item &item_;
  Weights weights_;
  typename Shape::Accumulator accumulator_;
};

}  // namespace ig::portable

#define IG_DEFINE_KERNEL(pass, family, dtype, dim, tier, rows)                                   \
  using Kernel = ig::portable::Forward<IG_ELEMENT_##dtype, dim, IG_TIER_##tier, rows>;           \
  IG_KERNEL(IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows), ig_portable_forward_params, \
            IG_PORTABLE_THREADS, Kernel::kBlocksPerSm, sizeof(Kernel::Memory), Kernel::run)

#endif
