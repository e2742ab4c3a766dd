/* The sm90 backward's producer: one thread that draws items, and loads their K and V and each
 * step's Q, dO and row statistics. */
#ifndef IG_BWD_SM90_PRODUCER_CUH
#define IG_BWD_SM90_PRODUCER_CUH

#include "bwd/sm90/shared.cuh"

namespace ig::backward {

template <int kDim, int kRows, ig_tier kTier>
class Loader {
  using Memory = Shared<kDim, kRows>;

 public:
  IG_DEVICE Loader(const ig_sm90_backward_params &params, Memory &shared)
      : params_(params), shared_(shared) {}

  IG_DEVICE void run() {
    ptx::wait_previous_kernel();
    WorkFinder finder;
    for (RingPlace<kItems> place;; place.advance()) {
      shared_.item_ring.wait_empty(place);
      Item &item = shared_.items[place.stage];
      WorkPlace work;
      bool more = false;
      do {
        more = finder.find<true>(params_.schedule, ptx::atomic_add(params_.tickets, 1), work);
      } while (more && !item.describe<kRows, kHasBlocks<kTier>>(params_, work));
      if (!more) item.steps = -1;
      shared_.item_ring.expect(place, 0);
      if (!more) return;
      if (item.steps > 0) load_item(item);
    }
  }

 private:
  IG_DEVICE int slabs() const { return params_.sums[IG_DK].slabs; }
  IG_DEVICE int value_slabs() const { return params_.sums[IG_DV].slabs; }

  IG_DEVICE bool has_blocks() const {
    return kHasBlocks<kTier> && params_.tables[IG_KEYS].words != nullptr;
  }

  IG_DEVICE void publish_turn(const Item &item, Item::Step step) {
    const Turn turn = Turn::of<kRows>(
        params_.geometry, item, step,
        TileRow::of(params_.tables[IG_QUERIES], item.sequence.index, step.head, step.query_tile));
    const auto place = RingPlace<kTurns>::after(steps_);
    shared_.turn_ring.wait_empty(place);
    shared_.turns[place.stage] = turn;
    shared_.turn_ring.expect(place, 0);
  }

  IG_DEVICE BoxCorner key_corner(const Item &item) const {
    return item.sequence.k.corner(params_.geometry.max_k, item.key_head,
                                  item.key_tile * IG_KEY_TILE);
  }

  /* In the order in which the buffers come free. */
  IG_DEVICE void load_item(const Item &item) {
    Memory::KeyTile::prefetch(params_.k, key_corner(item));
    Memory::KeyTile::prefetch(params_.v, key_corner(item));
    int query_tile = item.query_tiles.end;
    const auto tiles = [&] { return item.tiles(params_); };
    if (has_blocks()) shared_.descent.start(tiles, query_tile);
    IG_NO_UNROLL for (int step = 0; step < item.steps; step++) {
      Item::Step next = item.step(step, params_.item_heads);
      if (has_blocks()) {
        query_tile = shared_.descent.last_before(tiles, query_tile);
        next = {query_tile, item.first_head};
      }
      load_step(item, next);
      if (step == 0) {
        RingPlace<1> values = keys_;
        shared_.v_ring.load(&shared_.v, values, params_.v, key_corner(item), value_slabs());
        shared_.k_ring.load(&shared_.k, keys_, params_.k, key_corner(item), slabs());
      }
      if constexpr (kHasBlocks<kTier>) publish_turn(item, next);
      steps_++;
    }
  }

  IG_DEVICE void load_step(const Item &item, Item::Step step) {
    const Rows &rows = item.sequence.q;
    const int first_row = step.query_tile * kRows;
    const BoxCorner corner = rows.corner(params_.geometry.max_q, step.head, first_row);
    const ig_row_stats *stats =
        stats_of(params_.stats, params_.geometry, item.sequence, step.head, first_row);
    shared_.q_ring.load(shared_.q, q_, params_.q, corner, slabs());
    /* The first key tile, or with blocks any, finds dO in DRAM. Its two stages leave no time. */
    if (item.key_tile == 0 || has_blocks()) Memory::QueryTile::prefetch(params_.d_o, corner);

    const auto d_o = RingPlace<kGradStages>::after(steps_);
    StepTerms &terms = shared_.steps[d_o.lap][d_o.stage];
    terms.first_query = first_row;
    terms.large = large_lses_of(params_.stats, stats);
    if constexpr (kHasBlocks<kTier>) {
      terms.is_cut = has_blocks() && shared_.descent.is_partial(step.query_tile);
      IG_UNROLL for (int group = 0; group < kGroups; group++) {
        terms.is_masked[group] = terms.is_cut || !item.clear[group].holds(step.query_tile);
      }
    }
    terms.head.find<kTier>(params_.terms, item.sequence.index, step.head);
    const int rows_left = rows.count - first_row;
    shared_.d_o_ring.wait_empty(d_o);
    const int stats_bytes = pad_stats(shared_.stats[d_o.stage], rows_left);
    Barrier *full =
        shared_.d_o_ring.expect(d_o, Memory::QueryTile::bytes(value_slabs()) + stats_bytes);
    shared_.d_o[d_o.stage].load(params_.d_o, corner, value_slabs(), full);
    ptx::bulk_load(shared_.stats[d_o.stage], stats, stats_bytes, full);
  }

  const ig_sm90_backward_params &params_;
  Memory &shared_;
  RingPlace<1> keys_;
  RingPlace<kQueryStages> q_;
  uint32_t steps_ = 0;
};

}  // namespace ig::backward
#endif
