/* The thread of a wide kernel that draws items, describes their steps and loads what passes. */
#ifndef IG_CORE_WIDE_LOADER_CUH
#define IG_CORE_WIDE_LOADER_CUH

#include "core/schedule.cuh"
#include "core/wide/memory.cuh"

namespace ig::wide {

template <typename Memory, ig_tier kTier>
class Loader {
 public:
  IG_DEVICE Loader(const ig_wide_params &params, Memory &shared)
      : params_(params), shared_(shared) {}

  /* For a job that owns keys, end_step(item, head, first_query, place) fills the step's stats and
   * signals the step. */
  template <typename Job, typename EndStep>
  IG_DEVICE void run(EndStep end_step) {
    WorkFinder finder;
    uint32_t ticket = ptx::block_index() - ptx::block_count();
    for (bool more = true; more;) {
      const auto place = RingPlace<kItems>::after(items_++);
      shared_.item_ring.wait_empty(place);
      Item &item = shared_.items[place.stage];
      WorkPlace work;
      do {
        ticket = params_.tickets != nullptr ? ptx::atomic_add(&params_.tickets[Job::kTicket], 1)
                                            : ticket + ptx::block_count();
        more = finder.find(Job::of(params_).schedule, ticket, work);
      } while (more && !describe<Job>(work, item));
      if (!more) {
        publish(item, Item::ends_job);
      } else if constexpr (Job::kOwnsKeys) {
        pass_queries<Job>(item, end_step);
      } else {
        pass_keys<Job>(item);
      }
    }
  }

 private:
  IG_DEVICE const ig_geometry &geometry() const { return params_.inputs.geometry; }

  template <typename Job>
  IG_DEVICE int own_rows() const {
    return IG_WIDE_ROWS << Job::of(params_).tall;
  }

  /* False if the sequence has no such rows. Query tiles count back from the last, so that a causal
   * sequence's longest items come first. */
  template <typename Job>
  IG_DEVICE bool describe(const WorkPlace &place, Item &item) const {
    const ig_wide_job &job = Job::of(params_);
    const int rows = own_rows<Job>();
    const int pack = Job::pack(params_);
    const auto splits = static_cast<uint32_t>(Job::kIsForward ? params_.inputs.splits.count : 1);
    const uint32_t lane = static_cast<uint32_t>(place.lane) / job.parts;
    const int part = place.lane - static_cast<int>(lane) * job.parts;
    item.sequence = Sequence::find(geometry(), place.sequence);
    item.head = static_cast<int>(lane / splits) * pack;
    item.split = static_cast<int>(lane % splits);
    item.slabs = job.tall != 0 && job.parts > 1 ? Job::half_of_sum(params_, part)
                                                : Span{0, params_.slabs[Job::kSummed]};
    const int count = item.own<Job>().count * pack;
    int tile = Job::kOwnsKeys ? place.tile : tiles_for(count, rows) - 1 - place.tile;
    if (pack > 1) tile = part;
    item.first_row = tile * rows;
    return tile >= 0 && item.first_row < count;
  }

  IG_DEVICE void publish(Item &item, Item::State state) {
    item.state = state;
    shared_.item_ring.expect(RingPlace<kItems>::after(items_ - 1), 0);
  }

  template <typename Job>
  IG_DEVICE Span queries_of(const Item &item) const {
    const int pack = Job::pack(params_);
    const int end = item.at(own_rows<Job>() - 1, pack).row + 1;
    return {item.at(0, pack).row, lesser(end, item.sequence.q.count)};
  }

  template <typename Job>
  IG_DEVICE void pass_keys(Item &item) {
    const Span queries = queries_of<Job>(item);
    const KeyTiles seen =
        Mask::of(geometry(), item.sequence).key_tiles(queries.begin, queries.size(), IG_WIDE_ROWS);
    const TileWalk walk =
        TileWalk::of(TileRow::of(Job::of(params_).table, item.sequence.index, item.head,
                                 queries.begin / own_rows<Job>()),
                     seen, seen.ranks_of(params_.inputs.splits, item.split, IG_WIDE_ROWS));
    const int key_head = item.head / (geometry().heads_q / geometry().heads_k);
    int tile = walk.first();
    publish(item, walk.goes_on(tile) ? Item::has_steps : Item::empty);
    IG_NO_UNROLL while (walk.goes_on(tile)) {
      const int first_key = tile * IG_WIDE_ROWS;
      const bool is_cut = walk.row.cuts(tile);
      tile = walk.from(tile + 1);
      const Mask mask = Mask::of(geometry(), item.sequence);
      const Span keys = {first_key, first_key + IG_WIDE_ROWS};
      const bool is_clear = keys.end <= mask.keys && mask.band_holds(queries, keys);
      shared_.step_ring.expect(
          begin_step(item, item.head, first_key, flags_of(!walk.goes_on(tile), is_clear, is_cut)),
          0);
      load_step<Job>(item, key_head, first_key);
    }
  }

  template <typename Job, typename EndStep>
  IG_DEVICE void pass_queries(Item &item, EndStep end_step) {
    const ig_tile_table &table = Job::of(params_).table;
    const int rows = own_rows<Job>();
    const GroupWalk walk = GroupWalk::of(geometry(), item.sequence, item.head,
                                         item.first_row / rows, rows, IG_WIDE_ROWS);
    GroupWalk::Stop stop = walk.first(table);
    publish(item, walk.goes_on(stop) ? Item::has_steps : Item::empty);
    IG_NO_UNROLL while (walk.goes_on(stop)) {
      const int head = stop.head;
      const Span queries = {stop.tile * IG_WIDE_ROWS, (stop.tile + 1) * IG_WIDE_ROWS};
      const bool is_cut = walk.row(table, head).cuts(stop.tile);
      stop = walk.after(table, stop);
      const Mask mask = Mask::of(geometry(), item.sequence);
      const bool is_clear = queries.end <= mask.queries &&
                            mask.band_holds(queries, {item.first_row, item.first_row + rows});
      end_step(
          item, head, queries.begin,
          begin_step(item, head, queries.begin, flags_of(!walk.goes_on(stop), is_clear, is_cut)));
      load_step<Job>(item, head, queries.begin);
    }
  }

  static IG_DEVICE int flags_of(bool is_last, bool is_clear, bool is_cut) {
    return (is_last ? Step::is_last : 0) | (is_cut || !is_clear ? Step::is_masked : 0) |
           (is_cut ? Step::is_cut : 0);
  }

  IG_DEVICE RingPlace<kSteps> begin_step(const Item &item, int query_head, int first_row,
                                         int flags) {
    const auto place = RingPlace<kSteps>::after(steps_++);
    shared_.step_ring.wait_empty(place);
    Step &step = shared_.steps[place.stage];
    step.first_row = first_row;
    step.flags = flags;
    step.terms.find<kTier == IG_TIER_plain ? IG_TIER_sparse : kTier>(
        params_.inputs.terms, item.sequence.index, query_head);
    return place;
  }

  /* In the order of the products. */
  template <typename Job>
  IG_DEVICE void load_step(const Item &item, int head, int first_row) {
    const auto &maps = params_.maps[Job::kPassingSide];
    const Rows &rows = Job::kOwnsKeys ? item.sequence.q : item.sequence.k;
    const BoxCorner corner =
        rows.corner(longest_of(geometry(), Job::kPassingSide), head, first_row);
    if constexpr (Job::kDotsValues) {
      load<0>(maps[IG_VALUE_OPERAND], corner, {0, params_.slabs[IG_VALUE_OPERAND]});
    }
    load<0>(maps[IG_SCORE_OPERAND], corner, {0, params_.slabs[IG_SCORE_OPERAND]});
    if (Job::sums_transposed(params_)) {
      load<1>(maps[IG_VALUE_OPERAND], {{first_row, 0, head, 0, rows.batch}}, item.slabs);
    } else if (!Job::reuses_slabs(params_)) {
      load<0>(maps[IG_VALUE_OPERAND], corner, item.slabs);
    }
  }

  template <int kColumnAxis>
  IG_DEVICE void load(const ig_tile_map &map, BoxCorner corner, Span slabs) {
    IG_NO_UNROLL for (int slab = slabs.begin; slab < slabs.end; slab++) {
      const RingPlace<IG_WIDE_SLABS> place = {slab_.slab, slab_.lap};
      corner.at[kColumnAxis] = slab * IG_SLAB;
      shared_.slab_ring.wait_empty(place);
      shared_.slabs[place.stage].load(map, corner, 1,
                                      shared_.slab_ring.expect(place, Slab::kBytes));
      slab_.advance(params_.ring_slabs);
    }
  }

  const ig_wide_params &params_;
  Memory &shared_;
  uint32_t items_ = 0, steps_ = 0;
  SlabPlace slab_;
};

}  // namespace ig::wide
#endif
