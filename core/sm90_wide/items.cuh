/* A wide kernel's jobs, their items, and an item's steps. */
#ifndef IG_CORE_SM90_WIDE_ITEMS_CUH
#define IG_CORE_SM90_WIDE_ITEMS_CUH

#include "core/attention/group_parts.cuh"
#include "core/attention/key_splits.cuh"
#include "core/attention/pages.cuh"
#include "core/attention/score_terms.cuh"
#include "core/sm90_wide/params.h"

namespace ig::wide {

constexpr int kConsumers = 2;

/* With packing, neighbouring rows of a tile are of neighbouring heads. */
struct Item {
  enum State : int { ends_job, empty, has_steps };

  State state;
  Sequence sequence;
  int head, first_row; /* the first of each that it owns */
  int part;
  GroupPart group; /* only if it owns keys */
  Parts parts;     /* these three are for the forward */
  Span keys;
  ShownKeys shown; /* only with pages */

  template <typename Job>
  IG_DEVICE const Rows &own() const {
    return Job::kOwnsKeys ? sequence.k : sequence.q;
  }

  IG_DEVICE HeadRow at(int row, int pack) const {
    const auto own_row = static_cast<int>(static_cast<uint32_t>(first_row + row) / pack);
    return {head + first_row + row - own_row * pack, own_row};
  }
};

/* The kIndex-th job of a launch. It also serves as the Shape of a ScoreTile. */
template <ig_job kKind, int kIndex, typename ElementType>
struct Job {
  using Element = ElementType;
  static constexpr bool kIsForward = kKind == IG_JOB_output;
  /* It runs in the place of the jobs of dK and dV, and sums each in a half of the accumulator. */
  static constexpr bool kSumsBoth = kKind == IG_JOB_dk_dv;
  static constexpr bool kOwnsKeys = kSumsBoth || kKind == IG_JOB_dk || kKind == IG_JOB_dv;
  static constexpr bool kDotsValues = kSumsBoth || kKind == IG_JOB_dk || kKind == IG_JOB_dq;
  static constexpr bool kCrowded = !kIsForward;
  static constexpr int kOwnSide = kOwnsKeys ? IG_KEYS : IG_QUERIES;
  static constexpr int kPassingSide = kOwnsKeys ? IG_QUERIES : IG_KEYS;
  static constexpr int kSummed = kDotsValues ? IG_SCORE_OPERAND : IG_VALUE_OPERAND;
  static constexpr int kTicket = kIndex;
  static constexpr int kStep = IG_WIDE_ROWS;
  static constexpr int kFragments = 1;
  using Scores = float[1][kStep / 2];

  static IG_DEVICE int fragment_row(int /*fragment*/) {
    return static_cast<int>(static_cast<uint32_t>(ptx::thread_index()) % kWarpgroupSize /
                            kWarpSize) *
           IG_WARP_ROWS;
  }

  static IG_DEVICE const ig_wide_job &of(const ig_wide_params &params) {
    return params.jobs[kIndex];
  }

  static IG_DEVICE bool runs(const ig_wide_params &params) {
    return !kOwnsKeys || kSumsBoth == (params.sums_both != 0);
  }

  static IG_DEVICE int pack(const ig_wide_params &params) { return kIsForward ? params.pack : 1; }

  /* The summed operand is the one that gave the scores, so its slabs stay for the sum. */
  static IG_DEVICE bool reuses_slabs(const ig_wide_params &params) {
    return kDotsValues || (kIsForward && params.values_are_keys != 0);
  }

  static IG_DEVICE bool sums_transposed(const ig_wide_params &params) {
    return kIsForward && params.values_transposed != 0;
  }

  /* Where the score operand of some 64 owned rows starts. The value operand follows it. */
  static IG_DEVICE int own_slab(const ig_wide_params &params, int consumer) {
    const int each =
        params.slabs[IG_SCORE_OPERAND] + (kDotsValues ? params.slabs[IG_VALUE_OPERAND] : 0);
    return params.first_own_slab + consumer * of(params).tall * each;
  }

  /* The run of the output's slabs that a consumer sums. It may have none. */
  static IG_DEVICE int summed_run(const ig_wide_params &params, const Item &item, int consumer) {
    return of(params).tall != 0 ? item.part : consumer;
  }

  static IG_DEVICE int summed_slabs(const ig_wide_params &params, int run) {
    return lesser<int>(params.slabs[kSummed] - run * IG_WIDE_RUN, IG_WIDE_RUN);
  }

  /* The runs that are loaded for the sum alone. */
  static IG_DEVICE int loaded_runs(const ig_wide_params &params) {
    if (reuses_slabs(params)) return 0;
    return of(params).tall != 0 ? 1 : tiles_for(params.slabs[kSummed], IG_WIDE_RUN);
  }
};

struct Step {
  /* The second consumer's are shifted left by kConsumerBits. */
  enum Flag : int {
    is_visible = 1,
    is_masked = 2,
    is_partial = 4,
    is_last = 8,
    begins_segment = 16
  };
  static constexpr int kConsumerBits = 8;

  int first_row; /* that passes */
  int flags;
  HeadTerms terms;
};

}  // namespace ig::wide
#endif
