/* Attention forward for wide heads, sm_90a.
 * Math:  S = logits of Q K^T; LSE = log sum_j exp(S_j); O = exp(S - LSE) V. See docs/semantics.md.
 * Tiles: see core/sm90_wide/kernel.cuh. An item owns queries, and may see only one segment of their
 *        keys.
 * Order: key tiles of 64 ascend within a segment, summed in f32, and segments are folded ascending.
 *        P is rounded to the element type. */
#ifndef IG_FWD_SM90_WIDE_KERNEL_CUH
#define IG_FWD_SM90_WIDE_KERNEL_CUH

#include "core/plan/variants.h"
#include "core/sm90_wide/kernel.cuh"
#include "fwd/common/inline_check.cuh"
#include "fwd/common/weights.cuh"
#include "fwd/sm90_wide/params.h"

namespace ig::wide {

struct NoStats {};

template <typename Element, ig_tier kTier>
class Forward {
  using Weights = forward::Weights<kTier == IG_TIER_full, 1, 2, IG_SLAB>;

 public:
  using Job = wide::Job<IG_JOB_output, 0, Element>;
  using Memory = Shared<NoStats>;

  struct Context {
    const ig_wide_params &wide;
    const ig_forward_outputs &outputs;
    typename Weights::Earlier &earlier;
  };

  static IG_DEVICE void run(const ig_wide_forward_params &params) {
    forward::check_inline<kThreads>(params.check, params.wide.inputs.geometry, params.outputs);
    ptx::fence_async_shared();
    typename Weights::Earlier earlier;
    run_jobs<Memory, kTier, Forward>(Context{params.wide, params.outputs, earlier}, nullptr);
  }

  IG_DEVICE Forward(const Context &context, const Share &share)
      : wide_(context.wide), outputs_(context.outputs), share_(share), weights_(context.earlier) {}

  IG_DEVICE void take_weights(typename Job::Scores &scores, typename Job::Scores & /*d_weights*/,
                              const ScoreTile<Job> &score_tile, NoStats /*stats*/,
                              Accumulator &accumulator) {
    if (kTier == IG_TIER_full || score_tile.is_masked()) {
      if (score_tile.begins_segment()) weights_.cross_border(accumulator);
      Weights::shape(scores, score_tile);
      score_tile.apply_mask(scores);
    }
    weights_.take(scores, score_tile, accumulator);
  }

  IG_DEVICE void store(Accumulator &accumulator) const {
    const Item &item = share_.item;
    const int first_column = share_.run * IG_WIDE_RUN * IG_SLAB;
    RowSums sums[2];
    weights_.finish(0, sums, accumulator);
    HeadRow rows[2];
    share_.find_rows<Job>(wide_, rows);
    if (item.parts.is_split()) return store_parts(rows, sums, first_column, accumulator);
    RowTotals totals = {};
    IG_UNROLL for (int half = 0; half < 2; half++) {
      totals.set(half, sums[half]);
      if (outputs_.sink.ndim != 0) totals.add_sink(half, load_sink(outputs_.sink, rows[half].head));
      totals.inverse[half] *= wide_.inputs.terms.dropout.keep_scale;
      if (share_.run == 0 && lane_index() % 4 == 0 && rows[half].row < item.sequence.q.count) {
        forward::store_statistics(outputs_, item.sequence.q, rows[half], totals.lse[half],
                                  sums[half].max_logit);
      }
    }
    Epilogue<>(Job::of(wide_).output, item.sequence.q, rows)
        .template store<Element>(values_of(accumulator), first_column,
                                 [&](int half, float value) { return totals.output(half, value); });
  }

 private:
  IG_DEVICE void store_parts(const HeadRow (&rows)[2], const RowSums (&sums)[2], int first_column,
                             const Accumulator &accumulator) const {
    const Item &item = share_.item;
    IG_UNROLL for (int half = 0; half < 2; half++) {
      if (rows[half].row >= item.sequence.q.count) continue;
      const int64_t index =
          item.parts.index(wide_.inputs.geometry, rows[half].head, rows[half].row);
      IG_UNROLL for (int part = 0; part < 2; part++) {
        forward::store_part(wide_.inputs.splits, index, sums[half],
                            first_column + part * 2 * IG_SLAB, half, accumulator[part]);
      }
    }
  }

  const ig_wide_params &wide_;
  const ig_forward_outputs &outputs_;
  const Share &share_;
  Weights weights_;
};

}  // namespace ig::wide

#define IG_DEFINE_KERNEL(pass, family, dtype, dim, tier, rows)                               \
  using Kernel = ig::wide::Forward<IG_ELEMENT_##dtype, IG_TIER_##tier>;                      \
  IG_KERNEL(IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows), ig_wide_forward_params, \
            ig::wide::kThreads, 1, sizeof(Kernel::Memory), Kernel::run)

#endif
