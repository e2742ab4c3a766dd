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
  static constexpr bool kFull = kTier == IG_TIER_full;

 public:
  union Memory {
    typename Feed::Memory feed;
    Outbox<Shape::kWidth> outbox;
  };
  static_assert(sizeof(Memory) <= kMostSharedBytes);

  static IG_DEVICE void run(const ig_portable_forward_params &params) {
    follow_previous_kernel();
    for_items<kDim>(params.work, ptx::block_index(), [&](const WorkPlace &place, int first_column) {
      Forward(params).run_item(place, first_column);
    });
  }

 private:
  explicit IG_DEVICE Forward(const ig_portable_forward_params &params) : params_(params) {}

  IG_DEVICE void run_item(const WorkPlace &place, int first_column) {
    const ig_portable_inputs &inputs = params_.inputs;
    if (!item_.describe(inputs.geometry, place)) return;
    auto &memory = ptx::shared_memory<Memory>();
    head_.template find<kTier>(inputs.terms, place.sequence, item_.head);
    clear(output_);
    IG_UNROLL for (int band = 0; band < Shape::kBands; band++) {
      float none[4] = {-kInfinity, -kInfinity, -kInfinity, -kInfinity};
      softmax_[band].start(none, scale());
    }
    Feed feed(inputs, memory.feed, first_column);
    item_.for_steps(feed, [&](int first_key) {
      typename Shape::Scores scores;
      feed.dots(scores, IG_SCORE_OPERAND);
      IG_UNROLL for (int band = 0; band < Shape::kBands; band++) {
        weigh(scores[band], band, first_key);
      }
      feed.add_passing(output_, scores, IG_VALUE_OPERAND);
    });
    ptx::sync_block();
    IG_UNROLL for (int band = 0; band < Shape::kBands; band++) {
      store(memory.outbox, band, first_column);
    }
  }

  IG_DEVICE float scale() const { return params_.inputs.terms.scale_log2; }

  /* Turns dot products into weights. */
  IG_DEVICE void weigh(float (&scores)[Shape::kStep / 2], int band, int first_key) {
    const ig_score_terms &terms = params_.inputs.terms;
    const Patch<Shape::kStep, false> patch = {params_.inputs, item_.sequence, head_,
                                              item_.first_row + Shape::band_row(band), first_key};
    if constexpr (kFull) {
      if (terms.softcap != 0) take_tanh(scores, terms.scale);
      patch.template make_logits<Element>(scores);
    }
    patch.apply_mask(scores, -kInfinity);
    const auto rescale = softmax_[band].add(scores, scale());
    if (rescale.needed) {
      IG_UNROLL for (int i = 0; i < Shape::kWidth / 2; i++) {
        output_[band][i] *= rescale.factor[half_of(i)];
      }
    }
    if (kFull && patch.drops()) {
      uint32_t kept[2];
      patch.draw_kept(kept);
      hide(scores, kept, 0);
    }
  }

  IG_DEVICE void store(Outbox<Shape::kWidth> &outbox, int band, int first_column) {
    const Rows &rows = item_.sequence.q;
    const int head = item_.head;
    const int row = item_.first_row + Shape::band_row(band);
    RowTotals totals = softmax_[band].totals();
    if (params_.sink.ndim != 0) totals.add_sink(forward::load_sink(params_.sink, head));
    IG_UNROLL for (int i = 0; i < Shape::kWidth / 2; i++) {
      output_[band][i] *= totals.inverse[half_of(i)];
    }
    outbox.put(output_[band]);
    outbox.template store<Element>(params_.o, {rows, head, row}, first_column);
    if (first_column != 0) return;
    forward::store_statistic(params_.lse, rows, head, row, totals.lse);
    if (kFull) forward::store_statistic(params_.max_logit, rows, head, row, totals.max_logit);
  }

  const ig_portable_forward_params &params_;
  QueryItem<Shape> item_;
  HeadTerms head_;
  RunningSoftmax<kFull> softmax_[Shape::kBands];
  typename Shape::Sums output_;
};

}  // namespace ig::portable

#define IG_DEFINE_KERNEL(pass, family, dtype, dim, tier, rows)                                   \
  using Kernel = ig::portable::Forward<IG_ELEMENT_##dtype, dim, IG_TIER_##tier, rows>;           \
  IG_KERNEL(IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows), ig_portable_forward_params, \
            IG_PORTABLE_THREADS, 2, sizeof(Kernel::Memory), Kernel::run)

#endif
