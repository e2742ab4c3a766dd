/* DqDkDv, the backward's main stage, for wide heads, sm_90a.
 * Math:  P = exp(S - LSE); dS = P (dO V^T - D); dV = P^T dO; dK = scale dS^T Q; dQ = scale dS K.
 * Tiles: see core/sm90_wide/kernel.cuh. dK, dV and dQ each fill the registers, so each has its own
 *        items, which compute the S and dP that they need. Up to dim 128, dK and dV fit together.
 * Order: dQ sums key tiles of 64 ascending. An item of dK or dV sums its heads ascending, and
 *        within each its query tiles, and the parts of a GQA group are added ascending. P and dS
 *        are rounded to the element type; all sums are f32. */
#ifndef IG_BWD_SM90_WIDE_KERNEL_CUH
#define IG_BWD_SM90_WIDE_KERNEL_CUH

#include "bwd/common/score_gradient.cuh"
#include "bwd/sm90_wide/fitted_kernel.cuh"
#include "bwd/sm90_wide/part_sums.cuh"
#include "core/plan/variants.h"
#include "core/sm90_wide/kernel.cuh"

namespace ig::wide {

using StepStats = backward::ColumnStats<IG_WIDE_ROWS>;

template <typename JobType, ig_tier kTier>
class Gradient {
 public:
  using Job = JobType;

  IG_DEVICE Gradient(const ig_wide_backward_params &params, const Share &share)
      : params_(params), share_(share) {
    if constexpr (!Job::kOwnsKeys) {
      const Item &item = share.item;
      row_stats_ = {params.stats, params.wide.inputs.geometry, item.sequence, item.head,
                    item.first_row + share.row};
    }
  }

  IG_DEVICE void take_weights(typename Job::Scores &scores, typename Job::Scores &d_weights,
                              const ScoreTile<Job> &score_tile, const StepStats &step_stats,
                              Accumulator & /*accumulator*/) const {
    if constexpr (!Job::kDotsValues) {
      backward::take_kept_weights<kTier>(scores, score_tile, step_stats);
    } else {
      if constexpr (Job::kOwnsKeys) {
        backward::take_gradient<kTier, Job>(
            scores, d_weights, [] {}, score_tile, step_stats);
      } else {
        backward::take_gradient<kTier, Job>(
            scores, d_weights, [] {}, score_tile, row_stats_);
      }
      if constexpr (!Job::kSumsBoth) {
        IG_UNROLL for (int i = 0; i < IG_WIDE_ROWS / 2; i++) scores[0][i] = d_weights[0][i];
      }
    }
  }

  IG_DEVICE void store(Accumulator &accumulator) const {
    HeadRow rows[2];
    share_.find_rows<Job>(params_.wide, rows);
    /* With kSumsBoth, dV goes first, and dK then moves into its place. */
    IG_NO_UNROLL for (int next = Job::kSumsBoth ? 1 : 0; next >= 0; next--) {
      const ig_attention_output &output = params_.wide.jobs[Job::kTicket + next].output;
      const Item &item = share_.item;
      const int row = item.first_row + share_.row + Job::fragment_row(0);
      if (!Job::kOwnsKeys ||
          add_parts<IG_KEYS>(params_, Job::kTicket + next, item.sequence, item.group, row,
                             share_.run, values_of(accumulator))) {
        Epilogue<>(output, item.own<Job>(), rows)
            .template store<typename Job::Element>(values_of(accumulator),
                                                   share_.run * IG_WIDE_RUN * IG_SLAB);
      }
      IG_UNROLL for (int i = 0; i < IG_SLAB; i++) accumulator[0][i] = accumulator[1][i];
    }
  }

 private:
  const ig_wide_backward_params &params_;
  const Share &share_;
  backward::RowStats<Job> row_stats_;
};

template <typename Element, ig_tier kTier>
struct Backward {
  using Memory = Shared<StepStats>;
  template <ig_job kKind, int kIndex>
  using Work = Gradient<Job<kKind, kIndex, Element>, kTier>;

  static IG_DEVICE void run(const ig_wide_backward_params &params) {
    const auto end_step = [&](const Item &item, int head, int first_query,
                              PipelineState<kSteps> place) {
      auto &shared = ptx::shared_memory<Memory>();
      const ig_row_stats *source = backward::stats_of(params.stats, params.wide.inputs.geometry,
                                                      item.sequence, head, first_query);
      shared.stats[place.stage].large = backward::large_lses_of(params.stats, source);
      auto &pairs = shared.stats[place.stage].pairs;
      const int bytes = backward::pad_stats(pairs, item.sequence.q.count - first_query);
      ptx::bulk_load(pairs, source, bytes, shared.step_pipeline.expect(place, bytes));
    };
    using Dk = Work<IG_JOB_dk, IG_WIDE_DK>;
    using Dv = Work<IG_JOB_dv, IG_WIDE_DV>;
    using Dq = Work<IG_JOB_dq, IG_WIDE_DQ>;
    if constexpr (kTier == IG_TIER_full) {
      run_jobs<Memory, kTier, Dk, Dv, Dq>(params, end_step);
    } else {
      run_jobs<Memory, kTier, Work<IG_JOB_dk_dv, IG_WIDE_DK>, Dk, Dv, Dq>(params, end_step);
    }
  }
};

}  // namespace ig::wide

#define IG_DEFINE_KERNEL(pass, family, dtype, dim, tier, rows)                                \
  using Kernel = ig::wide::Backward<IG_ELEMENT_##dtype, IG_TIER_##tier>;                      \
  IG_KERNEL(IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows), ig_wide_backward_params, \
            ig::wide::kThreads, 1, sizeof(Kernel::Memory), Kernel::run)

#endif
