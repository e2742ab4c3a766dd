/* The tiles of each of the variant table's kernels, and how its blocks find their items. */
#ifndef IG_CORE_PORTABLE_TILING_CUH
#define IG_CORE_PORTABLE_TILING_CUH

#include "core/attention/key_splits.cuh"
#include "core/attention/schedule.cuh"
#include "core/attention/score_tile.cuh"
#include "core/attention/visible_tiles.cuh"
#include "core/portable/mainloop.cuh"

namespace ig::portable {

constexpr int kMostSharedBytes = 99 * 1024;

template <ig_job kJob, typename Element, int kDim, ig_tier kTier, int kRows>
struct Tiling {
  static constexpr bool kWide = kDim > IG_PORTABLE_CHUNK;
  using Shape =
      portable::Shape<kJob, Element, kRows,
                      ig_portable_step(kJob, std::is_same_v<Element, float>, kDim, kTier, kRows),
                      kWide ? int{IG_PORTABLE_CHUNK} : kDim,
                      kJob == IG_JOB_output && ig_tier_has(kTier, IG_OPTION_PAGES)>;
  using Mainloop = std::conditional_t<kWide, ChunkedMainloop<Shape>, ResidentMainloop<Shape>>;
};

/* A block's place among the items, in shared memory. One thread describes each item there too, so
 * that neither holds registers while the products run. */
class Queue {
 public:
  IG_DEVICE void start() {
    follow_previous_kernel();
    if (ptx::thread_index() == 0) ticket_ = ptx::block_index();
  }

  /* By the whole block. False once `work` has no more items. The ticket then carries over to the
   * launch's next job. */
  template <int kDim, typename Item>
  IG_DEVICE bool draw(const ig_attention_inputs &inputs, const ig_portable_work &work, Item &item) {
    ptx::sync_block();
    if (ptx::thread_index() == 0) {
      found_ = find(inputs, work.schedule, kDim > IG_PORTABLE_CHUNK ? work.chunks : 1, item);
    }
    ptx::sync_block();
    return found_;
  }

 private:
  template <typename Item>
  IG_DEVICE bool find(const ig_attention_inputs &inputs, const ig_schedule &schedule, int chunks,
                      Item &item) {
    const int64_t end = int64_t{schedule.most_items} * chunks;
    while (ticket_ < end) {
      const int64_t ticket = ticket_;
      ticket_ += ptx::block_count();
      item.first_column = static_cast<int>(ticket % chunks) * IG_PORTABLE_CHUNK;
      WorkPlace place = {};
      if (WorkFinder().find(schedule, static_cast<uint32_t>(ticket / chunks), place) &&
          item.describe(inputs, place)) {
        return true;
      }
    }
    ticket_ -= end;
    return false;
  }

  int64_t ticket_;
  bool found_;
};

/* The item knows whether a step needs its mask, or has a large row. So one branch guards both, and
 * its test can go among the dot products. */
template <typename Shape>
class JudgedTile : public ScoreTile<Shape> {
 public:
  /* All lanes have the same `is_rare`. */
  IG_DEVICE JudgedTile(const ScoreTile<Shape> &tile, bool is_rare)
      : ScoreTile<Shape>(tile), is_rare_(is_rare) {}

  template <typename Work>
  IG_DEVICE void unless_ordinary(Work work) const {
    if (is_rare_) work();
  }

  IG_DEVICE void apply_mask(typename Shape::Scores &values) const {
    if (is_rare_) this->hide_masked(values, 1);
  }

 private:
  const bool is_rare_;
};

/* An item that owns queries: its rows, and the key tiles that pass them, ascending. Tiles count
 * back from the last query, so that a causal sequence's longest items come first. */
template <typename Shape, ig_tier kTier>
struct QueryItem {
  Sequence sequence;
  int head, key_head, first_row, first_column;
  Parts parts;
  VisibleKeys visible;
  Span range;            /* the key tiles of this split */
  Span unmasked[kWarps]; /* for each warp, the key tiles that are ordinary but for a table */
  HeadTerms terms;

  /* False if the sequence has no such tile. */
  IG_DEVICE bool describe(const ig_attention_inputs &inputs, const WorkPlace &place) {
    const ig_geometry &geometry = inputs.geometry;
    sequence = Sequence::find(geometry, place.sequence);
    head = place.head_set;
    key_head = head / (geometry.heads_q / geometry.heads_k);
    const int count = tiles_for(sequence.q.count, Shape::kRows);
    SplitTile split = {};
    if (!split.find(inputs.splits, geometry, sequence, count, place.tile)) return false;
    parts = split.parts;
    first_row = (count - 1 - split.tile) * Shape::kRows;
    const BandTiles in_band =
        Mask::of(geometry, sequence).key_tiles(first_row, Shape::kRows, Shape::kStep);
    visible = {in_band, TileRow::of(inputs.tables[IG_QUERIES], place.sequence, sequence.q, head,
                                    first_row / Shape::kRows)};
    range = in_band.range_of(in_band.ranks_of(split.keys, Shape::kStep));
    constexpr int kWarpRows = Shape::kRows / kWarps;
    IG_NO_UNROLL for (int warp = 0; warp < kWarps; warp++) {
      unmasked[warp] =
          Mask::of(geometry, sequence)
              .unmasked_key_tiles(first_row + warp * kWarpRows, kWarpRows, Shape::kStep);
    }
    terms.find<kTier>(inputs.terms, sequence, head);
    return true;
  }

  IG_DEVICE TileOrigin own() const { return {sequence.q, head, first_row}; }

  /* Calls visit(scores, score_tile) for each step, with its dot products. Before the first step of
   * any segment but the first, it calls cross_border(). */
  template <typename Mainloop, typename CrossBorder, typename Visit>
  IG_DEVICE void for_steps(const ig_attention_inputs &inputs, Mainloop &mainloop,
                           CrossBorder cross_border, Visit visit) const {
    int tile = tiles().first_from(range.begin, range.end);
    if (tile >= range.end) return;
    mainloop.start(step(tile));
    bool crosses_border = false;
    IG_NO_UNROLL for (bool more = true; more; more = tile < range.end) {
      int next = 0;
      bool is_partial = false;
      bool is_rare = false;
      const auto look_ahead = [&] {
        is_partial = tiles().is_partial(tile);
        const Span ordinary = unmasked[fresh_warp_index()];
        is_rare = ptx::any(is_partial || !ordinary.holds(tile));
        next = tiles().first_from(tile + 1, range.end);
        mainloop.prepare_next(step(next), next < range.end);
      };
      if (Mainloop::kPreparesFirst) look_ahead();
      if (crosses_border) cross_border();
      typename Shape::Scores scores;
      mainloop.dots(scores, IG_SCORE_OPERAND);
      if (!Mainloop::kPreparesFirst) look_ahead();
      const JudgedTile<Shape> score_tile(
          {inputs, sequence, terms, first_row, tile * Shape::kStep, is_partial}, is_rare);
      crosses_border = ptx::any((tile ^ next) * Shape::kStep >> inputs.splits.segment_bits != 0);
      tile = next;
      visit(scores, score_tile);
    }
  }

 private:
  IG_DEVICE VisibleKeys tiles() const {
    return {visible.in_band, kHasTable<kTier> ? visible.row : TileRow{}};
  }

  IG_DEVICE Step step(int tile) const {
    return {
        own(), {sequence.k, key_head, tile * Shape::kStep}, Shape::kHasPages ? &sequence : nullptr};
  }
};

}  // namespace ig::portable
#endif
