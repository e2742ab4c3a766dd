/* P and dS of one fragment, for the portable backward and the bias gradient. */
#ifndef IG_BWD_SCORE_GRADIENT_CUH
#define IG_BWD_SCORE_GRADIENT_CUH

#include "bwd/column_stats.cuh"
#include "bwd/scratch.cuh"
#include "core/portable/patch.cuh"

namespace ig::portable {

/* LSE and D of a fragment whose rows are queries. Rows past the sequence add to no gradient. */
template <int kColumns>
class RowStats {
 public:
  IG_DEVICE void load(const ig_stats_table &table, const ig_geometry &geometry,
                      const Sequence &sequence, int head, int first_row) {
    fill(lse_, kInfinity);
    fill(delta_, 0);
    if (first_row >= sequence.q.count) return;
    const ig_row_stats *stats = stats_of(table, geometry, sequence, head, first_row);
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int place = stats_place(row_in_warp(lane_index(), half));
      lse_[half] = stats->lse[place];
      delta_[half] = stats->delta[place];
    }
  }

  /* Both call visit(i, statistic) for each of a lane's values. */
  template <typename Visit>
  IG_DEVICE void with_lse(Visit visit) const {
    IG_UNROLL for (int i = 0; i < kColumns / 2; i++) visit(i, lse_[half_of(i)]);
  }

  template <typename Visit>
  IG_DEVICE void with_delta(Visit visit) const {
    IG_UNROLL for (int i = 0; i < kColumns / 2; i++) visit(i, delta_[half_of(i)]);
  }

 private:
  float lse_[2], delta_[2];
};

/* The same in shared memory, for fragments whose columns are queries. */
template <int kColumns>
class ColumnStats {
 public:
  /* By the whole block, as a tile's load. The mask must hide the columns past the sequence. */
  IG_DEVICE void load(const ig_stats_table &table, const ig_geometry &geometry,
                      const Sequence &sequence, int head, int first_row) {
    using Piece = Vector<float, 4>;
    constexpr int kBlockPieces = sizeof(ig_row_stats) / sizeof(Piece);
    const int piece = ptx::thread_index();
    if (piece >= kColumns / IG_WARP_ROWS * kBlockPieces) return;
    const bool exists = first_row + piece / kBlockPieces * IG_WARP_ROWS < sequence.q.count;
    const auto *source =
        reinterpret_cast<const Piece *>(stats_of(table, geometry, sequence, head, first_row));
    ptx::copy_async(reinterpret_cast<Piece *>(blocks_) + piece, source + (exists ? piece : 0),
                    exists ? sizeof(Piece) : 0);
  }

  template <typename Visit>
  IG_DEVICE void with_lse(Visit visit) const {
    backward::with_column_stats(blocks_, &ig_row_stats::lse, ptx::thread_index(), visit);
  }

  template <typename Visit>
  IG_DEVICE void with_delta(Visit visit) const {
    backward::with_column_stats(blocks_, &ig_row_stats::delta, ptx::thread_index(), visit);
  }

 private:
  ig_row_stats blocks_[kColumns / IG_WARP_ROWS];
};

/* A bias is added after the softcap, so its gradient lacks the cap's slope. */
enum class Through { logits, softcap };

/* Turns Q K^T into P where dropout keeps it, and dO V^T into dS. */
template <typename Element, ig_tier kTier, Through kThrough, typename Patch, typename Stats>
IG_DEVICE void take_gradient(typename Patch::Values &scores, typename Patch::Values &d_weights,
                             const Patch &patch, const Stats &stats) {
  constexpr int kCount = sizeof scores / sizeof *scores;
  const ig_score_terms &terms = patch.inputs.terms;
  uint32_t kept[2] = {};
  if constexpr (kTier == IG_TIER_full) {
    if (patch.drops()) {
      patch.draw_kept(kept);
      hide(d_weights, kept, 0);
    }
    stats.with_delta([&](int i, float delta) {
      d_weights[i] = ptx::fma(d_weights[i], terms.dropout.keep_scale, -delta);
    });
    if (terms.softcap != 0) {
      take_tanh(scores, terms.scale);
      IG_UNROLL for (int i = 0; i < kCount; i++) {
        if (kThrough == Through::softcap) d_weights[i] *= ptx::fma(-scores[i], scores[i], 1);
      }
    }
    patch.template make_logits<Element>(scores);
    patch.apply_mask(scores, -kInfinity);
    stats.with_lse([&](int i, float lse) { scores[i] = ptx::exp2((scores[i] - lse) * kLog2E); });
  } else {
    patch.apply_mask(scores, -kInfinity);
    stats.with_delta([&](int i, float delta) { d_weights[i] -= delta; });
    stats.with_lse([&](int i, float lse) {
      scores[i] = ptx::exp2(ptx::fma(scores[i], terms.scale_log2, -lse));
    });
  }
  IG_UNROLL for (int i = 0; i < kCount; i++) d_weights[i] *= scores[i];
  if (kTier == IG_TIER_full && patch.drops()) hide(scores, kept, 0);
}

}  // namespace ig::portable
#endif
