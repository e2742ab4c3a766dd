/* The threads of the fitted wide backward that draw its items and load their rows. */
#ifndef IG_BWD_SM90_WIDE_FITTED_PRODUCER_CUH
#define IG_BWD_SM90_WIDE_FITTED_PRODUCER_CUH

#include "bwd/sm90_wide/fitted_shared.cuh"

namespace ig::wide::fitted {

/* One thread, which loads either the first or the second run of every step. */
template <typename Memory>
class RunLoader {
 public:
  IG_DEVICE explicit RunLoader(int which) : which_(which), run_{which, 0} {}

  IG_DEVICE void load(const ig_wide_backward_params &params, Memory &shared, const Item &item) {
    IG_NO_UNROLL for (int head = 0; head < item.part.heads; head++) {
      load_head(params, shared, item, item.part.first_head + head);
    }
  }

 private:
  IG_DEVICE void load_head(const ig_wide_backward_params &params, Memory &shared, const Item &item,
                           int head) {
    const ig_geometry &geometry = params.wide.inputs.geometry;
    const bool of_keys = item.job == kDq;
    const int operand = item.job == kDv ? which_ : 1 - which_;
    const bool has_stats = !of_keys && operand == IG_SCORE_OPERAND;
    const BoxCorner start = of_keys ? item.sequence.k.corner(geometry.max_k, item.part.key_head, 0)
                                    : item.sequence.q.corner(geometry.max_q, head, 0);
    const ig_row_stats *pairs = backward::stats_of(params.stats, geometry, item.sequence, head, 0);
    IG_NO_UNROLL for (int rank = 0; rank < item.tiles.count(); rank++, steps_++) {
      const int first_row = item.tiles.at(rank) * IG_WIDE_ROWS;
      BoxCorner corner = start;
      corner.at[1] += first_row;
      const int rows_left = item.sequence.q.count - first_row;
      const ig_row_stats *source = pairs + static_cast<uint32_t>(first_row) / 2;
      auto &stats = shared.stats[steps_ % kSteps];
      shared.run_pipeline.wait_empty(run_);
      int stats_bytes = 0;
      if (has_stats) {
        stats_bytes = backward::pad_stats(stats.pairs, rows_left);
        stats.large = backward::large_lses_of(params.stats, source);
      }
      const int slabs = Memory::slabs(operand);
      Barrier *full = shared.run_pipeline.expect(run_, slabs * Slab::kBytes + stats_bytes);
      shared.runs[run_.stage].load(params.wide.maps[of_keys ? IG_KEYS : IG_QUERIES][operand],
                                   corner, slabs, full);
      if (has_stats) ptx::bulk_load(stats.pairs, source, stats_bytes, full);
      IG_UNROLL for (int i = 0; i < IG_OPERANDS; i++) run_.advance();
    }
  }

  const int which_;
  uint32_t steps_ = 0;
  PipelineState<Memory::kRuns> run_;
};

/* One thread, which draws the items and loads their first runs. */
template <typename Memory>
class Producer {
 public:
  IG_DEVICE Producer(const ig_wide_backward_params &params, Memory &shared)
      : params_(params), wide_(params.wide), geometry_(wide_.inputs.geometry), shared_(shared) {}

  IG_DEVICE void run() {
    IG_NO_UNROLL for (int turn = 0; turn < IG_WIDE_MOST_JOBS; turn++) {
      const int job = (params_.first_job + turn) % IG_WIDE_MOST_JOBS;
      if (!Memory::kIsNarrow || job != kDv) run_job(job);
    }
    next_item().job = kNoJob;
    publish();
  }

 private:
  IG_DEVICE Item &next_item() {
    const auto place = PipelineState<kItems>::after(items_);
    shared_.item_pipeline.wait_empty(place);
    return shared_.items[place.stage];
  }

  IG_DEVICE void publish() {
    shared_.item_pipeline.expect(PipelineState<kItems>::after(items_++), 0);
  }

  IG_DEVICE void run_job(int job) {
    WorkFinder finder;
    bool goes_on = false;
    IG_NO_UNROLL while (true) {
      Item &item = next_item();
      WorkPlace place;
      int turn = 0;
      if (goes_on) {
        const Item &stretch = shared_.items[PipelineState<kItems>::after(items_ - 1).stage];
        place = stretch.place;
        turn = stretch.part.rank + 1;
      } else if (!finder.find<false, true>(wide_.jobs[job].schedule,
                                           ptx::atomic_add(&wide_.tickets[job], 1), place)) {
        return;
      }
      item.place = place;
      item.part.rank = turn;
      item.job = job;
      item.sequence = Sequence::find(geometry_, place.sequence);
      ptx::forget_memory();
      if (!(job == kDq ? describe_queries(item) : describe_keys(item))) continue;
      item.steps = item.tiles.count() * item.part.heads;
      publish();
      loader_.load(params_, shared_, item);
      goes_on = item.part.goes_on(job == kDq ? wide_.key_stretches : wide_.group.stretches);
    }
  }

  /* Both go on from the item's place, its sequence, and as its rank the stretches taken on that
   * ticket. They are false if the sequence has no such item. Query tiles count back from the last,
   * so that a causal sequence's longest items come first. */
  IG_DEVICE bool describe_queries(Item &item) const {
    const WorkPlace &place = item.place;
    const int tickets = ig_stretch_tickets(wide_.key_stretches);
    const int head = place.head_set / tickets;
    item.part = {head / wide_.group.group_heads, head, 1, place.head_set % tickets + item.part.rank,
                 1};
    item.first_row = (tiles_for(item.sequence.q.count, kOwnRows) - 1 - place.tile) * kOwnRows;
    if (item.first_row < 0) return false;
    const Mask mask = Mask::of(geometry_, item.sequence);
    item.tiles = mask.key_tiles(item.first_row, kOwnRows, IG_WIDE_ROWS);
    ptx::forget_memory();
    item.tiles.band = item.part.cut<IG_WIDE_ROWS>(wide_.key_stretches, item.sequence.q,
                                                  item.sequence.k, item.tiles.band);
    if (!item.part.exists()) return false;
    IG_NO_UNROLL for (int consumer = 0; consumer < kConsumers; consumer++) {
      item.unmasked[consumer] = mask.unmasked_key_tiles(item.first_row + consumer * IG_WIDE_ROWS,
                                                        IG_WIDE_ROWS, IG_WIDE_ROWS);
    }
    return true;
  }

  IG_DEVICE bool describe_keys(Item &item) const {
    const WorkPlace &place = item.place;
    const int parts = wide_.group.most_parts;
    item.part = GroupPart::of(wide_.group, item.sequence.q.count, place.head_set / parts,
                              place.head_set % parts + item.part.rank);
    item.first_row = place.tile * kOwnRows;
    if (item.first_row >= item.sequence.k.count) return false;
    const Mask mask = Mask::of(geometry_, item.sequence);
    item.tiles = {0, mask.query_tiles(place.tile, IG_WIDE_ROWS, kOwnRows)};
    ptx::forget_memory();
    item.tiles.band = item.part.cut<IG_WIDE_ROWS>(wide_.group.stretches, item.sequence.k,
                                                  item.sequence.q, item.tiles.band);
    if (!item.part.exists()) return false;
    IG_NO_UNROLL for (int consumer = 0; consumer < kConsumers; consumer++) {
      item.unmasked[consumer] = mask.unmasked_query_tiles(item.first_row + consumer * IG_WIDE_ROWS,
                                                          IG_WIDE_ROWS, IG_WIDE_ROWS);
    }
    return true;
  }

  const ig_wide_backward_params &params_;
  const ig_wide_params &wide_;
  const ig_geometry &geometry_;
  Memory &shared_;
  uint32_t items_ = 0;
  RunLoader<Memory> loader_{0};
};

/* By one thread, which calls visit(item) for each that the producer draws. */
template <typename Memory, typename Visit>
IG_DEVICE void follow_items(Memory &shared, Visit visit) {
  IG_NO_UNROLL for (PipelineState<kItems> place;; place.advance()) {
    shared.item_pipeline.wait_full(place);
    const Item &item = shared.items[place.stage];
    if (item.job == kNoJob) return;
    visit(item);
    ptx::barrier_arrive(&shared.item_pipeline.empty[place.stage]);
  }
}

/* By one thread for each consumer. */
template <typename Memory>
IG_DEVICE void load_own_rows(const ig_wide_params &params, Memory &shared, int consumer) {
  PipelineState<1> own;
  follow_items(shared, [&](const Item &item) {
    const int slabs = item.job == kDv ? Memory::slabs(IG_SCORE_OPERAND) : Memory::kOwnSlabs;
    const auto for_boxes = [&](auto visit) {
      BoxCorner corner =
          item.own().corner(longest_of(params.inputs.geometry, item.own_side()), item.own_head(),
                            item.first_row + consumer * IG_WIDE_ROWS);
      IG_NO_UNROLL for (int slab = 0; slab < slabs; slab++) {
        const int operand =
            slab < Memory::slabs(IG_SCORE_OPERAND) ? IG_SCORE_OPERAND : IG_VALUE_OPERAND;
        corner.at[0] = (slab - operand * Memory::slabs(IG_SCORE_OPERAND)) * IG_SLAB;
        visit(shared.own[consumer][slab], params.maps[item.own_side()][operand], corner);
      }
    };
    if (item.has_work(consumer)) {
      for_boxes(
          [](Slab &, const ig_tile_map &map, BoxCorner corner) { Slab::prefetch(map, corner); });
      shared.own_pipelines[consumer].wait_empty(own);
      Barrier *full = shared.own_pipelines[consumer].expect(own, slabs * Slab::kBytes);
      for_boxes([&](Slab &slab, const ig_tile_map &map, BoxCorner corner) {
        slab.load(map, corner, 1, full);
      });
      own.advance();
    }
  });
}

}  // namespace ig::wide::fitted
#endif
