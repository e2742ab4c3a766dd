/* The tiles of each of the variant table's kernels, and how its blocks find their items. */
#ifndef IG_CORE_PORTABLE_TILING_CUH
#define IG_CORE_PORTABLE_TILING_CUH

#include "core/portable/feed.cuh"
#include "core/schedule.cuh"
#include "core/score_terms.cuh"

namespace ig::portable {

constexpr int kMostSharedBytes = 99 * 1024;

/* The longest step that fits the registers and the shared memory. */
constexpr int step_rows(Job job, bool is_f32, int dim, ig_tier tier, int rows) {
  if (is_f32) return job != Job::output && dim >= IG_PORTABLE_CHUNK ? 16 : 32;
  const bool many_sums = rows > 64 || (dim > 64 && tier == IG_TIER_full);
  return job == Job::dk_dv && many_sums ? 32 : 64;
}

template <Job kJob, typename Element, int kDim, ig_tier kTier, int kRows>
struct Tiling {
  static constexpr bool kWide = kDim > IG_PORTABLE_CHUNK;
  using Shape = portable::Shape<kJob, Element, kRows,
                                step_rows(kJob, std::is_same_v<Element, float>, kDim, kTier, kRows),
                                kWide ? int{IG_PORTABLE_CHUNK} : kDim>;
  using Feed = std::conditional_t<kWide, ChunkedFeed<Shape>, ResidentFeed<Shape>>;
};

/* A block's place among the items, in shared memory. One thread describes each item there too, so
 * that neither holds registers while the products run. */
class Queue {
 public:
  IG_DEVICE void start() {
    follow_previous_kernel();
    if (ptx::thread_index() == 0) ticket_ = ptx::block_index();
  }

  /* By the whole block. False once `work` has run out; the tickets then go on into another's. */
  template <int kDim, typename Item>
  IG_DEVICE bool draw(const ig_portable_inputs &inputs, const ig_portable_work &work, Item &item) {
    ptx::sync_block();
    if (ptx::thread_index() == 0) {
      found_ = find(inputs, work.schedule, kDim > IG_PORTABLE_CHUNK ? work.chunks : 1, item);
    }
    ptx::sync_block();
    return found_;
  }

 private:
  template <typename Item>
  IG_DEVICE bool find(const ig_portable_inputs &inputs, const ig_schedule &schedule, int chunks,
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

/* An item that owns queries: its rows, and the key tiles that pass them, ascending. Tiles count
 * back from the last query, so that a causal sequence's longest items come first. */
template <typename Shape, ig_tier kTier>
struct QueryItem {
  Sequence sequence;
  int head, key_head, first_row, first_column;
  KeyTiles tiles;
  HeadTerms terms;

  /* False if the sequence has no such tile. */
  IG_DEVICE bool describe(const ig_portable_inputs &inputs, const WorkPlace &place) {
    const ig_geometry &geometry = inputs.geometry;
    sequence = Sequence::find(geometry, place.sequence);
    head = place.lane;
    key_head = head / (geometry.heads_q / geometry.heads_k);
    first_row = (tiles_for(sequence.q.count, Shape::kRows) - 1 - place.tile) * Shape::kRows;
    if (first_row < 0) return false;
    tiles = Mask::of(geometry, sequence).key_tiles(first_row, Shape::kRows, Shape::kStep);
    terms.find<kTier>(inputs.terms, place.sequence, head);
    return true;
  }

  IG_DEVICE Place own() const { return {sequence.q, head, first_row}; }

  /* Calls visit(first_key) for each step, once the feed has begun it. */
  template <typename Feed, typename Visit>
  IG_DEVICE void for_steps(Feed &feed, Visit visit) const {
    const int steps = tiles.count();
    if (steps > 0) feed.start(step(0));
    IG_NO_UNROLL for (int rank = 0; rank < steps; rank++) {
      feed.begin_step(step(rank + 1), rank + 1 < steps);
      visit(tiles.at(rank) * Shape::kStep);
    }
  }

 private:
  IG_DEVICE Step step(int rank) const {
    return {own(), {sequence.k, key_head, tiles.at(rank) * Shape::kStep}};
  }
};

}  // namespace ig::portable
#endif
