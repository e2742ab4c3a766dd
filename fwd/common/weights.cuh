/* The online softmax and the segments of the portable and the wide forward. */
#ifndef IG_FWD_COMMON_WEIGHTS_CUH
#define IG_FWD_COMMON_WEIGHTS_CUH

#include "core/attention/score_terms.cuh"
#include "core/attention/segments.cuh"

namespace ig::forward {

/* A warp has kFragments fragments of rows. Each has kParts parts of the accumulator. */
template <bool kFull, int kFragments, int kParts, int kValues>
class Weights {
 public:
  using Accumulator = float[kFragments * kParts][kValues];

  /* A variable of its own, which ends up in local memory. */
  struct Earlier {
    EarlierSegments<kParts, kValues> fragments[kFragments];
    int exists;
  };

  IG_DEVICE explicit Weights(Earlier &earlier) : earlier_(earlier) {
    IG_UNROLL for (int fragment = 0; fragment < kFragments; fragment++) softmax_[fragment]
        .start_empty();
    ptx::in_local_memory(earlier_).exists = 0;
  }

  /* Only the full tier has anything to do to dot products before their mask. */
  template <int kCount, typename ScoreTile>
  static IG_DEVICE void shape(float (&scores)[kFragments][kCount], const ScoreTile &score_tile) {
    if constexpr (kFull) {
      if (score_tile.terms().softcap != 0) take_tanh(scores[0], score_tile.terms().scale);
      score_tile.make_logits(scores);
    }
  }

  /* Turns masked scores into weights, and may rescale the accumulator. */
  template <int kCount, typename ScoreTile>
  IG_DEVICE void take(float (&scores)[kFragments][kCount], const ScoreTile &score_tile,
                      Accumulator &accumulator) {
    IG_UNROLL for (int fragment = 0; fragment < kFragments; fragment++) {
      softmax_[fragment].add(scores[fragment], score_tile.terms(), [&](const auto &rescale) {
        IG_UNROLL for (int i = 0; i < kParts * kValues; i++) {
          accumulator[fragment * kParts + i / kValues][i % kValues] *= rescale.factor[half_of(i)];
        }
      });
    }
    if constexpr (kFull) {
      if (!score_tile.drops()) return;
      uint32_t kept[2];
      score_tile.find_kept(kept);
      hide(scores[0], kept, 0);
    }
  }

  /* Makes a fragment's accumulator that of all its segments, and gives their sums. */
  IG_DEVICE void finish(int fragment, RowSums (&sums)[2], Accumulator &accumulator) const {
    const Earlier &earlier = ptx::in_local_memory(earlier_);
    IG_UNROLL for (int half = 0; half < 2; half++) sums[half] = softmax_[fragment].sums(half);
    if (ptx::uniform(earlier.exists) != 0)
      earlier.fragments[fragment].add_to(sums, &accumulator[fragment * kParts]);
    /* Only the full tier needs it, and elsewhere it would hold a register. */
    if constexpr (!kFull) sums[0].max_logit = sums[1].max_logit = 0;
  }

  /* Between two segments. */
  IG_DEVICE void cross_border(Accumulator &accumulator) {
    Earlier &earlier = ptx::in_local_memory(earlier_);
    IG_UNROLL for (int fragment = 0; fragment < kFragments; fragment++) {
      const RowSums sums[2] = {softmax_[fragment].sums(0), softmax_[fragment].sums(1)};
      if (ptx::uniform(earlier.exists) != 0) {
        earlier.fragments[fragment].add(sums, &accumulator[fragment * kParts]);
      } else {
        earlier.fragments[fragment].take(sums, &accumulator[fragment * kParts]);
      }
      IG_UNROLL for (int part = 0; part < kParts; part++)
          fill(accumulator[fragment * kParts + part], 0);
      softmax_[fragment].start_empty();
    }
    earlier.exists = 1;
  }

 private:
  Earlier &earlier_;
  OnlineSoftmax<kFull> softmax_[kFragments];
};

}  // namespace ig::forward
#endif
