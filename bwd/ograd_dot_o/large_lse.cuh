/* OGradDotO's rare path: the low part of each large LSE that the caller gave without one.
 * Math:  LSE = log(exp(sink) + sum_j exp(S_j)), from the very logits that DqDkDv will have. If the
 *        given LSE is higher than rounding explains, it is that of more keys, and stays.
 * Tiles: 64 queries of one head stay, if any of them is marked, and their keys pass.
 * Order: key tiles ascend, summed in f32. */
#ifndef IG_BWD_OGRAD_DOT_O_LARGE_LSE_CUH
#define IG_BWD_OGRAD_DOT_O_LARGE_LSE_CUH

#include "bwd/common/large_rows.cuh"
#include "bwd/common/row_stats.cuh"
#include "bwd/ograd_dot_o/params.h"
#include "core/attention/score_tile.cuh"
#include "core/attention/softmax.cuh"
#include "core/attention/visible_tiles.cuh"
#include "core/portable/mainloop.cuh"

namespace ig::portable {

/* The part of the sink's gradient that the 16 rows from `first_row` on give. */
IG_DEVICE float *sink_part_of(const ig_ograd_dot_o_params &params, const Sequence &sequence,
                              int head, int first_row) {
  return params.sink_parts + head * params.blocks +
         first_row_block(params.inputs.geometry, IG_QUERIES, sequence.index, sequence.q.start) +
         first_row / IG_WARP_ROWS;
}

template <typename Element>
class LargeLse {
  static constexpr int kRows = IG_STATS_ITEM_ROWS;
  using Shape =
      portable::Shape<IG_JOB_lse, Element, kRows, std::is_same_v<Element, float> ? 16 : 64, 64>;
  using Mainloop = ChunkedMainloop<Shape>;

 public:
  /* The rows' place and terms are here so that they hold no registers while the keys pass. */
  struct Memory {
    typename Mainloop::Memory mainloop;
    RowBlockPlace place;
    HeadTerms head;
  };

  /* By the whole block, once a barrier has shown it the rows' statistics. */
  static IG_DEVICE void run(const ig_ograd_dot_o_params &params, const RowBlockPlace &place,
                            Memory &memory) {
    static_assert(kRows == 2 * kWarpSize);
    const int row = place.first_row + 2 * lane_index();
    if (!ptx::any(is_marked(params, place, row) || is_marked(params, place, row + 1))) return;
    ptx::sync_block();
    if (ptx::thread_index() == 0) {
      memory.place = place;
      memory.head.template find<IG_TIER_full>(params.inputs.terms, place.sequence, place.head);
    }
    ptx::sync_block();
    LargeLse(params, memory).run_rows();
  }

 private:
  IG_DEVICE LargeLse(const ig_ograd_dot_o_params &params, Memory &memory)
      : params_(params), inputs_(params.inputs), memory_(memory), place_(memory.place) {}

  IG_DEVICE void run_rows() {
    softmax_.start_empty();
    sum_keys();
    float sink_part = 0;
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const RowSums sums = softmax_.sums(half);
      const int own = warp_row() + row_in_warp(lane_index(), half);
      if (lane_index() % 4 == 0 && is_marked(params_, place_, own))
        sink_part += finish_row(own, Lse::of({sums.shift, 0}, sums.sum));
    }
    if (params_.sink_parts == nullptr || warp_row() >= place_.sequence.q.count) return;
    sink_part = warp_sum(sink_part);
    if (lane_index() == 0)
      *sink_part_of(params_, place_.sequence, place_.head, warp_row()) += sink_part;
  }

  IG_DEVICE int warp_row() const { return place_.first_row + Shape::fragment_row(0); }

  static IG_DEVICE const ig_row_stats *stats(const ig_ograd_dot_o_params &params,
                                             const RowBlockPlace &place, int row) {
    return backward::stats_of(params.stats, params.inputs.geometry, place.sequence, place.head,
                              row);
  }

  static IG_DEVICE bool is_marked(const ig_ograd_dot_o_params &params, const RowBlockPlace &place,
                                  int row) {
    return row < place.sequence.q.count &&
           backward::is_marked(stats(params, place, row)->lse[row % 2]);
  }

  /* The first tile from `rank` on that the table shows. That is the family's, whose tiles
   * may be of another size. */
  IG_DEVICE int shown_from(const BandTiles &tiles, int rank) const {
    const ig_tile_table &table = inputs_.tables[IG_QUERIES];
    if (table.words == nullptr) return rank;
    const VisibleKeys visible = {
        tiles, TileRow::of(table, place_.sequence.index, place_.sequence.q, place_.head,
                           place_.first_row / table.own_rows)};
    return visible.first_rank_from(rank, Shape::kStep, place_.sequence.k.count, table.passing_rows);
  }

  IG_DEVICE void sum_keys() {
    const ig_geometry &geometry = inputs_.geometry;
    const Sequence &sequence = place_.sequence;
    const BandTiles tiles =
        Mask::of(geometry, sequence).key_tiles(place_.first_row, kRows, Shape::kStep);
    const int key_head = place_.head / (geometry.heads_q / geometry.heads_k);
    const auto step = [&](int rank) {
      return Step{{sequence.q, place_.head, place_.first_row},
                  {sequence.k, key_head, tiles.at(rank) * Shape::kStep}};
    };
    int rank = shown_from(tiles, 0);
    if (rank == tiles.count()) return;
    Mainloop mainloop(inputs_, memory_.mainloop, 0);
    mainloop.start(step(rank));
    IG_NO_UNROLL while (rank < tiles.count()) {
      const int next = shown_from(tiles, rank + 1);
      mainloop.prepare_next(step(next), next < tiles.count());
      typename Shape::Scores scores;
      mainloop.dots(scores, IG_SCORE_OPERAND);
      add_tile(scores, tiles.at(rank) * Shape::kStep);
      rank = next;
    }
  }

  IG_DEVICE void add_tile(typename Shape::Scores &scores, int first_key) {
    const HeadTerms &head = memory_.head;
    const ig_score_terms &terms = inputs_.terms;
    const ScoreTile<Shape> score_tile(inputs_, place_.sequence, head, place_.first_row, first_key,
                                      ig_has_masks(&terms.masks));
    if (terms.softcap != 0) take_tanh(scores[0], terms.scale);
    score_tile.make_logits(scores);
    score_tile.apply_mask(scores);
    softmax_.add(scores[0], terms, [](const auto & /*rescale*/) {});
  }

  /* Returns the row's term in the sink's gradient, which was left out until now. */
  IG_DEVICE float finish_row(int row, Lse own) const {
    const ig_tensor &sinks = params_.sink;
    const float sink = sinks.ndim != 0 ? load_sink(sinks, place_.head) : -kInfinity;
    own = Joined::of(own, {sink, 0}).lse;
    const ig_row_stats *pair = stats(params_, place_, row);
    Lse &lse = backward::large_lses_of(params_.stats, pair)[row % 2];
    if (lse.is_explained_by(own)) {
      lse = own;
    } else if (params_.faults != nullptr && lse.blurs(own.high)) {
      ptx::atomic_or(params_.faults, IG_FAULT_LARGE_LSE);
    }
    return backward::sink_term(sink, lse, pair->delta[row % 2]);
  }

  const ig_ograd_dot_o_params &params_;
  const ig_attention_inputs &inputs_;
  Memory &memory_;
  const RowBlockPlace &place_;
  OnlineSoftmax<true> softmax_;
};

}  // namespace ig::portable
#endif
