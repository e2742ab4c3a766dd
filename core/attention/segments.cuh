/* How a row's segments of keys are put together: ascending, in f32. An item that takes several
 * folds at each border. Where segments have items of their own, the merge does the same arithmetic.
 * A segment without a visible key changes nothing, and folding into no key copies. */
#ifndef IG_CORE_ATTENTION_SEGMENTS_CUH
#define IG_CORE_ATTENTION_SEGMENTS_CUH

#include "core/attention/softmax.cuh"

namespace ig {

struct Fold {
  RowSums sums; /* of both */
  float earlier_factor, own_factor;

  static IG_DEVICE Fold of(RowSums earlier, RowSums own) {
    const float shift = ptx::max(earlier.shift, own.shift);
    Fold fold = {{shift, 0, ptx::max(earlier.max_logit, own.max_logit)},
                 ptx::exp2((earlier.shift - shift) * kLog2E),
                 ptx::exp2((own.shift - shift) * kLog2E)};
    fold.sums.sum = fold.join(earlier.sum, own.sum);
    return fold;
  }

  IG_DEVICE float join(float earlier, float own) const {
    return ptx::fma(own, own_factor, earlier * earlier_factor);
  }
};

/* Four values of an accumulator: two of each of a lane's rows. */
using Quad = Vector<float, 4>;

IG_DEVICE Quad quad_of(const float *values) {
  return {{values[0], values[1], values[2], values[3]}};
}

IG_DEVICE void join_quad(const Fold (&folds)[2], Quad earlier, float *values) {
  IG_UNROLL for (int i = 0; i < 4; i++) values[i] =
      folds[half_of(i)].join(earlier.at[i], values[i]);
}

/* What the earlier segments gave a lane's two rows. No registers are left for it, so it is meant
 * for local memory. An accumulator is in kParts parts. */
template <int kParts, int kValues>
struct EarlierSegments {
  Quad quads[kParts][kValues / 4];
  RowSums sums[2];

  IG_DEVICE void add_to(RowSums (&own)[2], float (*accumulator)[kValues]) const {
    const Fold folds[2] = {Fold::of(sums[0], own[0]), Fold::of(sums[1], own[1])};
    IG_UNROLL for (int half = 0; half < 2; half++) own[half] = folds[half].sums;
    IG_UNROLL for (int i = 0; i < kParts * kValues; i += 4) {
      if (i > 0 && i % kValues == 0) ptx::sync_warp(); /* or all would load at once, and spill */
      join_quad(folds, quads[i / kValues][i % kValues / 4], &accumulator[i / kValues][i % kValues]);
    }
  }

  IG_DEVICE void take(const RowSums (&own)[2], const float (*accumulator)[kValues]) {
    IG_UNROLL for (int half = 0; half < 2; half++) sums[half] = own[half];
    IG_UNROLL for (int i = 0; i < kParts * kValues; i += 4) quad_at(i) =
        quad_of(&accumulator[i / kValues][i % kValues]);
  }

  /* The bits of add_to and then take, with fewer registers. */
  IG_DEVICE void add(const RowSums (&own)[2], const float (*accumulator)[kValues]) {
    const Fold folds[2] = {Fold::of(sums[0], own[0]), Fold::of(sums[1], own[1])};
    IG_UNROLL for (int half = 0; half < 2; half++) sums[half] = folds[half].sums;
    IG_UNROLL for (int i = 0; i < kParts * kValues; i += 4) {
      Quad quad = quad_of(&accumulator[i / kValues][i % kValues]);
      join_quad(folds, quad_at(i), quad.at);
      quad_at(i) = quad;
    }
  }

 private:
  IG_DEVICE Quad &quad_at(int i) { return quads[i / kValues][i % kValues / 4]; }
};

}  // namespace ig
#endif
