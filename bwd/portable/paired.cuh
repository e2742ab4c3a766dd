/* The steps of dK and dV where each fills a warp's registers for 32 keys. With only 16 keys, a warp
 * would read so much shared memory for each product that this bounds it. So two warps share 32:
 * one makes P and sums dV, and the other makes dP, takes P from it, and sums dK. No bit changes. */
#ifndef IG_BWD_PORTABLE_PAIRED_CUH
#define IG_BWD_PORTABLE_PAIRED_CUH

#include "bwd/common/score_gradient.cuh"
#include "core/attention/segments.cuh"
#include "core/portable/mainloop.cuh"

namespace ig::portable {

template <typename Single>
struct PairedShape : Single {
  static constexpr int kFragments = 2 * Single::kFragments;
  using Scores = float[kFragments][Single::kStep / 2];
  using Accumulator = float[kFragments][Single::kWidth / 2];

  static IG_DEVICE int fragment_row(int fragment) {
    return static_cast<int>(fresh_warp_index() / 2 * kFragments + fragment) * IG_WARP_ROWS;
  }
};

/* A step is one call of `dots` and one of `add_gradient`, in which each warp takes its own operand.
 * Shared memory has no room for P, so that passes where the pair's half of the next dO will lie. */
template <typename Shape>
class PairedMainloop {
  using Single = ResidentMainloop<Shape>;
  static constexpr int kPairRows = Shape::kStep / 2, kFragmentQuads = Shape::kStep / 8;
  static_assert(Shape::kFragments * kFragmentQuads * kWarpSize * sizeof(Quad) ==
                kPairRows * Shape::kWidth * sizeof(typename Shape::Element));

 public:
  using Memory = typename Single::Memory;

  IG_DEVICE PairedMainloop(const ig_attention_inputs &inputs, Memory &memory, int /*first_column*/)
      : inputs_(inputs), memory_(memory) {}

  /* The operand whose gradient this warp sums. Blocks differ in that, so that a scheduler's two
   * warps are less often both busy with exponentials. */
  static IG_DEVICE int summed() {
    return (warp_index() + ptx::count_ones(ptx::block_index() * 0x9e3779b1U)) % 2;
  }

  IG_DEVICE void start(const Step &first) {
    Single(inputs_, memory_, 0).start(first);
    finish_loads();
    held_.read(memory_.own[1 - summed_], Shape::fragment_row(0));
  }

  IG_DEVICE void dots(typename Shape::Scores &values, ig_operand /*first*/) {
    finish_loads();
    stage_ ^= 1;
    clear(values);
    add_dots<true>(values, memory_.own[1 - summed_], Shape::fragment_row(0),
                   memory_.passing[stage_][1 - summed_], held_);
  }

  /* next() gives the following step. The warp of dK loads it, since it must wait for P anyway. */
  template <typename ScoreTile, typename Stats, typename Next>
  IG_DEVICE void add_gradient(typename Shape::Accumulator &sums, typename Shape::Scores &values,
                              const ScoreTile &score_tile, const Stats &stats, bool has_next,
                              Next next) const {
    if (summed_ == IG_VALUE_OPERAND) {
      backward::take_plain_weights(values, score_tile, stats);
      for_quads(values, [](Quad &quad, const float *own) { quad = quad_of(own); });
      ptx::named_arrive(1, IG_PORTABLE_THREADS);
    } else {
      if (has_next) share(IG_SCORE_OPERAND, next()).load();
      IG_UNROLL for (int fragment = 0; fragment < Shape::kFragments; fragment++) {
        stats.with_delta(fragment, [&](int i, float delta) { values[fragment][i] -= delta; });
      }
      ptx::named_sync(1, IG_PORTABLE_THREADS);
      for_quads(values, [](Quad quad, float *own) {
        IG_UNROLL for (int i = 0; i < 4; i++) own[i] *= quad.at[i];
      });
      ptx::sync_warp();
      if (has_next) share(IG_VALUE_OPERAND, next()).load();
    }
    add_weighted(sums, values, memory_.passing[stage_][summed_]);
  }

 private:
  static IG_DEVICE int first_pair_row() {
    return static_cast<int>(fresh_warp_index() / 2) * kPairRows;
  }

  IG_DEVICE auto share(ig_operand operand, const Step &step) const {
    return memory_.passing[stage_ ^ 1][operand].template share_in_warp<kPairRows>(
        inputs_.operands[IG_QUERIES][operand], step.passing, first_pair_row());
  }

  template <typename Visit>
  IG_DEVICE void for_quads(typename Shape::Scores &values, Visit visit) const {
    auto &tile = memory_.passing[stage_ ^ 1][IG_VALUE_OPERAND];
    const auto lane = static_cast<uint32_t>(lane_index());
    auto *first = tile.at(first_pair_row() + lane % 8, lane / 8 * 8);
    IG_UNROLL for (int quad = 0; quad < Shape::kFragments * kFragmentQuads; quad++) {
      visit(*reinterpret_cast<Quad *>(first + tile.further(quad / 4 * 8, quad % 4 * kWarpSize)),
            &values[quad / kFragmentQuads][quad % kFragmentQuads * 4]);
    }
  }

  const ig_attention_inputs &inputs_;
  Memory &memory_;
  const int summed_ = summed();
  int stage_ = 1;
  HeldColumns<Shape::kFragments, kHeldColumns> held_;
};

}  // namespace ig::portable
#endif
