/* Attention forward, from sm_80 on.
 * Math:  S = logits of Q K^T; LSE = log sum_j exp(S_j); O = exp(S - LSE) V. See docs/semantics.md.
 * Tiles: an item is kRows queries of one head and up to 128 columns of O. See docs/portable.md.
 * Warps: each of four holds a quarter of the queries, and all four load.
 * Order: key tiles ascend, summed in f32. P is rounded to the element type. */
#ifndef IG_FWD_FORWARD_PORTABLE_CUH
#define IG_FWD_FORWARD_PORTABLE_CUH

#include "core/portable/patch.cuh"
#include "core/portable/store.cuh"
#include "core/portable/tiling.cuh"
#include "fwd/outputs.cuh"

namespace ig::portable {

template <typename Element, int kDim, ig_tier kTier, int kRows>
class Forward {
  using Tiles = Tiling<Job::output, Element, kDim, kTier, kRows>;
  using Shape = typename Tiles::Shape;
  using Feed = typename Tiles::Feed;
  using Item = QueryItem<Shape, kTier>;
  static constexpr bool kFull = kTier == IG_TIER_full;

 public:
  struct Memory {
    union {
      typename Feed::Memory feed;
      Outbox<Shape::kWidth> outbox;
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
    clear(output_);
    IG_UNROLL for (int band = 0; band < Shape::kBands; band++) {
      float none[4] = {-kInfinity, -kInfinity, -kInfinity, -kInfinity};
      softmax_[band].start(none, scale());
    }
    Feed feed(params_.inputs, memory.feed, item_.first_column);
    item_.for_steps(feed, [&](int first_key) {
      typename Shape::Scores scores;
      feed.dots(scores, IG_SCORE_OPERAND);
      weigh(scores, first_key);
      feed.add_passing(output_, scores, IG_VALUE_OPERAND);
    });
    ptx::sync_block();
    IG_UNROLL for (int band = 0; band < Shape::kBands; band++) { store(memory.outbox, band); }
  }

  IG_DEVICE float scale() const { return params_.inputs.terms.scale_log2; }

  /* Turns dot products into weights. */
  IG_DEVICE void weigh(typename Shape::Scores &scores, int first_key) {
    const Patch<Shape> patch(params_.inputs, item_.sequence, item_.terms, item_.first_row,
                             first_key);
    if constexpr (kFull) {
      if (patch.terms().softcap != 0) take_tanh(scores[0], patch.terms().scale);
      patch.make_logits(scores);
    }
    patch.apply_mask(scores);
    IG_UNROLL for (int band = 0; band < Shape::kBands; band++) {
      const auto rescale = softmax_[band].add(scores[band], scale());
      if (!rescale.needed) continue;
      IG_UNROLL for (int i = 0; i < Shape::kWidth / 2; i++) {
        output_[band][i] *= rescale.factor[half_of(i)];
      }
    }
    if constexpr (kFull) {
      if (!patch.drops()) return;
      uint32_t kept[2];
      patch.draw_kept(kept);
      hide(scores[0], kept, 0);
    }
  }

  IG_DEVICE void store(Outbox<Shape::kWidth> &outbox, int band) {
    const Rows &rows = item_.sequence.q;
    const int head = item_.head;
    const int row = item_.first_row + Shape::band_row(band);
    RowTotals totals = softmax_[band].totals();
    if (params_.sink.ndim != 0) totals.add_sink(forward::load_sink(params_.sink, head));
    IG_UNROLL for (int i = 0; i < Shape::kWidth / 2; i++) {
      output_[band][i] *= totals.inverse[half_of(i)];
    }
    outbox.put(output_[band]);
    outbox.template store<Element>(params_.o, {rows, head, row}, item_.first_column);
    if (item_.first_column != 0) return;
    forward::store_statistic(params_.lse, rows, head, row, totals.lse);
    if (kFull) forward::store_statistic(params_.max_logit, rows, head, row, totals.max_logit);
  }

  const ig_portable_forward_params &params_;
  const Item &item_;
  RunningSoftmax<kFull> softmax_[Shape::kBands];
  typename Shape::Sums output_;
};

}  // namespace ig::portable

#define IG_DEFINE_KERNEL(pass, family, dtype, dim, tier, rows)                                   \
  using Kernel = ig::portable::Forward<IG_ELEMENT_##dtype, dim, IG_TIER_##tier, rows>;           \
  IG_KERNEL(IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows), ig_portable_forward_params, \
            IG_PORTABLE_THREADS, 2, sizeof(Kernel::Memory), Kernel::run)

#endif
