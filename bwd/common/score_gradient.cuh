/* P and dS of a warp's scores, for the portable and the wide backward and the bias gradient. */
#ifndef IG_BWD_COMMON_SCORE_GRADIENT_CUH
#define IG_BWD_COMMON_SCORE_GRADIENT_CUH

#include "bwd/common/large_rows.cuh"
#include "bwd/common/row_stats.cuh"
#include "core/attention/score_tile.cuh"
#include "core/attention/visible_tiles.cuh"

namespace ig::backward {

/* LSE and D of a warp's fragments, whose rows are queries. Rows past the sequence add to no
 * gradient. */
template <typename Shape>
class RowStats {
 public:
  RowStats() = default;

  IG_DEVICE RowStats(const ig_stats_table &table, const ig_geometry &geometry,
                     const Sequence &sequence, int head, int own_row) {
    const int first_row = own_row + Shape::fragment_row(0) + row_in_warp(lane_index(), 0);
    const ig_row_stats *first = stats_of(table, geometry, sequence, head, first_row);
    const int own = first_row & 1;
    large_ = large_lses_of(table, first) + own;
    IG_UNROLL for (int fragment = 0; fragment < Shape::kFragments; fragment++) {
      fill(lse_[fragment], kInfinity);
      fill(delta_[fragment], 0);
      IG_UNROLL for (int half = 0; half < 2; half++) {
        const int further = fragment * IG_WARP_ROWS + row_in_warp(0, half);
        if (first_row + further >= sequence.q.count) continue;
        lse_[fragment][half] = first[further / 2].lse[own];
        delta_[fragment][half] = first[further / 2].delta[own];
      }
    }
  }

  template <bool kNatural>
  IG_DEVICE void lower_large(typename Shape::Scores &scores, const ig_score_terms &terms) const {
    IG_UNROLL for (int fragment = 0; fragment < Shape::kFragments; fragment++) {
      const bool marked[2] = {is_marked(lse_[fragment][0]), is_marked(lse_[fragment][1])};
      if (!ptx::any(marked[0] || marked[1])) continue;
      Lse own[2] = {};
      IG_UNROLL for (int half = 0; half < 2; half++) {
        if (marked[half]) own[half] = large_[fragment * IG_WARP_ROWS + row_in_warp(0, half)];
      }
      IG_UNROLL for (int i = 0; i < Shape::kStep / 2; i++) {
        lower<kNatural>(scores[fragment][i], own[half_of(i)], terms);
      }
    }
  }

  /* Among this lane's rows. */
  IG_DEVICE bool has_mark() const {
    bool found = false;
    IG_UNROLL for (const auto &lses : lse_) found |= is_marked(lses[0]) || is_marked(lses[1]);
    return found;
  }

  /* By a warp with one fragment. */
  IG_DEVICE bool has_nan() const {
    return ptx::any(lse_[0][0] != lse_[0][0] || lse_[0][1] != lse_[0][1]);
  }

  /* Both call visit(i, statistic) for each of a lane's values in a fragment. */
  template <typename Visit>
  IG_DEVICE void with_lse(int fragment, Visit visit) const {
    IG_UNROLL for (int i = 0; i < Shape::kStep / 2; i++) visit(i, lse_[fragment][half_of(i)]);
  }

  template <typename Visit>
  IG_DEVICE void with_delta(int fragment, Visit visit) const {
    IG_UNROLL for (int i = 0; i < Shape::kStep / 2; i++) visit(i, delta_[fragment][half_of(i)]);
  }

 private:
  float lse_[Shape::kFragments][2], delta_[Shape::kFragments][2];
  const Lse *large_; /* of the lane's first row */
};

/* The same in shared memory, for fragments whose columns are queries. */
template <int kColumns>
struct ColumnStats {
  ig_row_stats pairs[kColumns / 2];
  const Lse *large;

  /* By the whole block, as a tile's load, from the table's pair `first` on. The mask must hide the
   * columns past the `rows` that the sequence has left. */
  IG_DEVICE void load_if(bool wanted, const ig_stats_table &table, int64_t first, int rows) {
    const int pair = ptx::fresh_thread_index();
    const ig_row_stats *source = table.pairs + (wanted ? first : 0);
    ptx::copy_async_if(wanted && pair < kColumns / 2, &pairs[pair % (kColumns / 2)], source + pair,
                       2 * pair < rows);
    if (pair == 0) large = large_lses_of(table, source);
  }

  /* Among one pair of columns. A warp's lanes together have them all. */
  IG_DEVICE bool has_mark() const {
    static_assert(kColumns <= 2 * kWarpSize);
    const auto lses = *reinterpret_cast<const Vector<float, 2> *>(
        pairs[static_cast<uint32_t>(lane_index()) % (kColumns / 2)].lse);
    return is_marked(lses.at[0]) || is_marked(lses.at[1]);
  }

  template <bool kNatural, int kFragments>
  IG_DEVICE void lower_large(float (&scores)[kFragments][kColumns / 2],
                             const ig_score_terms &terms) const {
    IG_UNROLL for (auto &fragment : scores)
        lower_large_columns<kNatural>(fragment, pairs, large, terms);
  }

  template <typename Visit>
  IG_DEVICE void with_lse(int /*fragment*/, Visit visit) const {
    with_column_stats(pairs, &ig_row_stats::lse, ptx::thread_index(), visit);
  }

  template <typename Visit>
  IG_DEVICE void with_delta(int /*fragment*/, Visit visit) const {
    with_column_stats(pairs, &ig_row_stats::delta, ptx::thread_index(), visit);
  }
};

template <bool kNatural, typename Scores, typename ScoreTile, typename Stats>
IG_DEVICE void lower_and_mask(Scores &scores, const ScoreTile &score_tile, const Stats &stats) {
  score_tile.unless_ordinary([&] {
    stats.template lower_large<kNatural>(scores, score_tile.terms());
    score_tile.apply_mask(scores);
  });
}

/* A bias is added after the softcap, so its gradient lacks the cap's slope. */
enum class Through { logits, softcap };

/* Both take Q K^T in `scores` and call multiply() to get dO V^T into `d_scores`. They leave dS
 * there, and in `scores` P where dropout keeps it. */
template <bool kBiased, typename Shape, typename Multiply, typename ScoreTile, typename Stats>
IG_DEVICE void take_plain_gradient(typename Shape::Scores &scores, typename Shape::Scores &d_scores,
                                   Multiply multiply, const ScoreTile &score_tile,
                                   const Stats &stats) {
  if constexpr (kBiased) score_tile.make_logits(scores);
  /* With no branch after this one, the exponentials overlap the product. */
  lower_and_mask<kBiased>(scores, score_tile, stats);
  multiply();
  IG_UNROLL for (int fragment = 0; fragment < Shape::kFragments; fragment++) {
    stats.with_lse(fragment, [&](int i, float lse) {
      float &score = scores[fragment][i];
      score = ptx::exp2(kBiased ? (score - lse) * kLog2E
                                : ptx::fma(score, score_tile.terms().scale_log2, -lse));
    });
    stats.with_delta(fragment, [&](int i, float delta) {
      d_scores[fragment][i] = scores[fragment][i] * (d_scores[fragment][i] - delta);
    });
  }
}

template <Through kThrough, typename Shape, typename Multiply, typename ScoreTile, typename Stats>
IG_DEVICE void take_full_gradient(typename Shape::Scores &scores, typename Shape::Scores &d_scores,
                                  Multiply multiply, const ScoreTile &score_tile,
                                  const Stats &stats) {
  const ig_score_terms &terms = score_tile.terms();
  auto &p = scores[0];
  auto &d_s = d_scores[0];
  multiply();
  uint32_t kept[2] = {};
  if (score_tile.drops()) {
    score_tile.find_kept(kept);
    hide(d_s, kept, 0);
  }
  stats.with_delta(
      0, [&](int i, float delta) { d_s[i] = ptx::fma(d_s[i], terms.dropout.keep_scale, -delta); });
  if (terms.softcap != 0) {
    take_tanh(p, terms.scale);
    IG_UNROLL for (int i = 0; i < Shape::kStep / 2; i++) {
      if (kThrough == Through::softcap) d_s[i] *= ptx::fma(-p[i], p[i], 1);
    }
  }
  score_tile.make_logits(scores);
  stats.template lower_large<true>(scores, terms);
  score_tile.apply_mask(scores);
  stats.with_lse(0, [&](int i, float lse) {
    p[i] = ptx::exp2((p[i] - lse) * kLog2E);
    d_s[i] *= p[i];
  });
  if (score_tile.drops()) hide(p, kept, 0);
}

template <ig_tier kTier, typename Shape, typename... Arguments>
IG_DEVICE void take_gradient(Arguments &&...arguments) {
  if constexpr (kTier == IG_TIER_full) {
    take_full_gradient<Through::softcap, Shape>(arguments...);
  } else {
    take_plain_gradient<kTier == IG_TIER_biased, Shape>(arguments...);
  }
}

/* Only P, in the plain tier. */
template <int kFragments, int kCount, typename ScoreTile, typename Stats>
IG_DEVICE void take_plain_weights(float (&scores)[kFragments][kCount], const ScoreTile &score_tile,
                                  const Stats &stats) {
  lower_and_mask<false>(scores, score_tile, stats);
  IG_UNROLL for (int fragment = 0; fragment < kFragments; fragment++) {
    stats.with_lse(fragment, [&](int i, float lse) {
      scores[fragment][i] =
          ptx::exp2(ptx::fma(scores[fragment][i], score_tile.terms().scale_log2, -lse));
    });
  }
}

/* Only P, where dropout keeps it. */
template <ig_tier kTier, int kCount, typename ScoreTile, typename Stats>
IG_DEVICE void take_kept_weights(float (&scores)[1][kCount], const ScoreTile &score_tile,
                                 const Stats &stats) {
  if constexpr (kTier != IG_TIER_full) return take_plain_weights(scores, score_tile, stats);
  const ig_score_terms &terms = score_tile.terms();
  auto &p = scores[0];
  if (terms.softcap != 0) take_tanh(p, terms.scale);
  score_tile.make_logits(scores);
  stats.template lower_large<true>(scores, terms);
  score_tile.apply_mask(scores);
  stats.with_lse(0, [&](int i, float lse) { p[i] = ptx::exp2((p[i] - lse) * kLog2E); });
  if (!score_tile.drops()) return;
  uint32_t kept[2];
  score_tile.find_kept(kept);
  hide(p, kept, 0);
}

}  // namespace ig::backward
#endif
