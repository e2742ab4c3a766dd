/* Attention forward for wide heads and for short queries, sm_90a.
 * Math:  S = logits of Q K^T; LSE = log sum_j exp(S_j); O = exp(S - LSE) V. See docs/semantics.md.
 * Tiles: see core/sm90_wide/kernel.cuh. An item owns queries, and may see only one split of their
 *        keys.
 * Order: key tiles of 64 ascend, summed in f32. P is rounded to the element type. */
#ifndef IG_FWD_SM90_WIDE_KERNEL_CUH
#define IG_FWD_SM90_WIDE_KERNEL_CUH

#include "core/plan/variants.h"
#include "core/sm90_wide/kernel.cuh"
#include "fwd/common/statistics.cuh"
#include "fwd/common/weights.cuh"
#include "fwd/sm90_wide/params.h"

namespace ig::wide {

struct NoStats {};

template <typename Element, ig_tier kTier>
class Forward {
 public:
  using Job = wide::Job<IG_JOB_output, 0, Element>;
  using Memory = Shared<NoStats>;

  static IG_DEVICE void run(const ig_wide_forward_params &params) {
    run_jobs<Memory, kTier, Forward>(params, nullptr);
  }

  IG_DEVICE Forward(const ig_wide_forward_params &params, const Share &share)
      : params_(params), share_(share) {
    softmax_[0].start_empty();
  }

  IG_DEVICE void take_weights(typename Job::Scores &scores, typename Job::Scores & /*d_weights*/,
                              const ScoreTile<Job> &score_tile, NoStats /*stats*/,
                              Accumulator &accumulator) {
    forward::take_weights(scores, score_tile, softmax_, accumulator);
  }

  IG_DEVICE void store(Accumulator &accumulator) const {
    const ig_wide_params &wide = params_.wide;
    const Item &item = share_.item;
    HeadRow rows[2];
    share_.find_rows<Job>(wide, rows);
    RowTotals totals = softmax_[0].totals();
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const ig_tensor &sink = params_.statistics.sink;
      if (sink.ndim != 0) totals.add_sink(half, load_sink(sink, rows[half].head));
      rows[half].head += item.split * wide.inputs.geometry.heads_q;
      if (share_.run == 0 && lane_index() % 4 == 0 && rows[half].row < item.sequence.q.count) {
        forward::store_statistics(params_.statistics, item.sequence.q, rows[half].head,
                                  rows[half].row, totals, half);
      }
    }
    if (!forward::needs_o(wide.inputs.splits, totals)) return;
    const ig_attention_output &output = Job::of(wide).output;
    IG_UNROLL for (float &inverse : totals.inverse) inverse *= output.scale;
    Epilogue(output, item.sequence.q, rows)
        .template store<Element>(accumulator, totals.inverse, share_.run * IG_WIDE_RUN * IG_SLAB);
  }

 private:
  const ig_wide_forward_params &params_;
  const Share &share_;
  OnlineSoftmax<kTier == IG_TIER_full> softmax_[1];
};

}  // namespace ig::wide

#define IG_DEFINE_KERNEL(pass, family, dtype, dim, tier, rows)                               \
  using Kernel = ig::wide::Forward<IG_ELEMENT_##dtype, IG_TIER_##tier>;                      \
  IG_KERNEL(IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows), ig_wide_forward_params, \
            ig::wide::kThreads, 1, sizeof(Kernel::Memory), Kernel::run)

#endif
