/* A wide kernel's jobs, and its shared memory. */
#ifndef IG_CORE_WIDE_MEMORY_CUH
#define IG_CORE_WIDE_MEMORY_CUH

#include "core/ring.cuh"
#include "core/score_terms.cuh"
#include "core/tile.cuh"
#include "core/wide/params.h"

namespace ig::wide {

constexpr int kGroups = 2;
constexpr int kComputeWarps = kGroups * kWarpsInGroup;
constexpr int kStagerWarps = kWarpsInGroup - 1;
constexpr int kThreads = (kGroups + 1) * kWarpgroupSize;
constexpr int kItems = 2;
constexpr int kSteps = 4;

using Slab = Tile<IG_WIDE_ROWS, IG_SLAB>;

/* The kIndex-th job of a launch. It also serves as a portable::Shape. */
template <ig_job kKind, int kIndex, typename ElementType>
struct Job {
  using Element = ElementType;
  static constexpr bool kIsForward = kKind == IG_JOB_output;
  static constexpr bool kOwnsKeys = kKind == IG_JOB_dk || kKind == IG_JOB_dv;
  static constexpr bool kDotsValues = kKind == IG_JOB_dk || kKind == IG_JOB_dq;
  static constexpr bool kCrowded = !kIsForward;
  static constexpr int kOwnSide = kOwnsKeys ? IG_KEYS : IG_QUERIES;
  static constexpr int kPassingSide = kOwnsKeys ? IG_QUERIES : IG_KEYS;
  static constexpr int kSummed = kDotsValues ? IG_SCORE_OPERAND : IG_VALUE_OPERAND;
  static constexpr int kTicket = kIndex;
  static constexpr int kStep = IG_WIDE_ROWS;
  static constexpr int kBands = 1;
  using Scores = float[1][kStep / 2];

  static IG_DEVICE int band_row(int /*band*/) {
    return static_cast<int>(static_cast<uint32_t>(ptx::thread_index()) % kWarpgroupSize /
                            kWarpSize) *
           IG_WARP_ROWS;
  }

  static IG_DEVICE const ig_wide_job &of(const ig_wide_params &params) {
    return params.jobs[kIndex];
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
  static IG_DEVICE int own_slab(const ig_wide_params &params, int group) {
    const int each =
        params.slabs[IG_SCORE_OPERAND] + (kDotsValues ? params.slabs[IG_VALUE_OPERAND] : 0);
    return params.ring_slabs + group * of(params).tall * each;
  }

  /* The first or second half of the output's slabs. */
  static IG_DEVICE Span half_of_sum(const ig_wide_params &params, int half) {
    const int slabs = params.slabs[kSummed];
    const int middle = (slabs + 1) >> 1;
    return half == 0 ? Span{0, middle} : Span{middle, slabs};
  }
};

/* A row of a head. With packing, neighbouring rows of a tile are of neighbouring heads. */
struct HeadRow {
  int head, row;
};

struct Item {
  enum State : int { ends_job, empty, has_steps };

  State state;
  Sequence sequence;
  int head, first_row; /* the first of each that it owns */
  int split;
  Span slabs; /* of the output */

  template <typename Job>
  IG_DEVICE const Rows &own() const {
    return Job::kOwnsKeys ? sequence.k : sequence.q;
  }

  IG_DEVICE HeadRow at(int row, int pack) const {
    const auto own_row = static_cast<int>(static_cast<uint32_t>(first_row + row) / pack);
    return {head + first_row + row - own_row * pack, own_row};
  }
};

struct Step {
  enum Flag : int { is_last = 1, is_masked = 2, is_cut = 4 };

  int first_row; /* that passes */
  int flags;
  HeadTerms terms;
};

/* A side's place in the ring of slabs, whose length is known only at run time. */
struct SlabPlace {
  int slab = 0;
  uint32_t lap = 0;

  IG_DEVICE void advance(int ring_slabs, int count = 1) {
    slab += count;
    if (slab >= ring_slabs) {
      slab -= ring_slabs;
      lap ^= 1U;
    }
  }
};

/* Stats is what a step brings beside its slabs. */
template <typename Stats>
struct Shared {
  Slab slabs[IG_WIDE_SLABS]; /* the ring, and then the item's own rows */
  Stats stats[kSteps];
  Step steps[kSteps];
  Item items[kItems];
  Ring<IG_WIDE_SLABS> slab_ring;
  Ring<kSteps> step_ring;
  Ring<kItems> item_ring;
  Ring<1> own_ring;

  IG_DEVICE void init() {
    slab_ring.init(kComputeWarps);
    step_ring.init(kComputeWarps);
    item_ring.init(kComputeWarps + kStagerWarps);
    own_ring.init(kComputeWarps, kStagerWarps);
    ptx::fence_barrier_init();
  }
};

}  // namespace ig::wide
#endif
