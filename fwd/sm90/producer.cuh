/* The sm90 forward's producer: one thread that draws items and loads their Q, K and V. */
#ifndef IG_FWD_SM90_PRODUCER_CUH
#define IG_FWD_SM90_PRODUCER_CUH

#include "core/attention/lse.cuh"
#include "core/attention/schedule.cuh"
#include "fwd/sm90/shared.cuh"

namespace ig::forward {

template <int kDim, int kRows, ig_tier kTier>
class Producer {
  using Memory = Shared<kDim, kRows>;

 public:
  IG_DEVICE Producer(const ig_sm90_forward_params &params, Memory &shared)
      : params_(params), shared_(shared) {}

  /* V follows one tile behind K, the order in which their stages come free. */
  IG_DEVICE void run() {
    const ig_geometry &geometry = params_.geometry;
    if (params_.needs_previous != 0) ptx::wait_previous_kernel();
    uint32_t ticket = ptx::block_index();
    BoxCorner value_corner = {};
    bool value_due = false;
    WorkFinder finder;
    for (WorkPlace place; finder.find(params_.schedule, ticket, place);) {
      Item &item = shared_.items[published_ % Memory::kItems];
      if (!describe(place, item)) {
        ticket = draw(ticket);
        continue;
      }
      publish(item);
      const int head = item.head / (geometry.heads_q / geometry.heads_k);
      const int steps = item.steps;
      int key_tile = 0;
      IG_NO_UNROLL for (int step = 0; step < steps; step++) {
        if (step == steps - 1) ticket = draw(ticket);
        key_tile = kHasBlocks<kTier> ? next_tile(item, step, key_tile) : item.key_tile(step);
        const BoxCorner corner =
            item.sequence.k.corner(geometry.max_k, head, key_tile * IG_KEY_TILE);
        load(shared_.k_pipeline, shared_.k, k_, params_.k, corner, params_.slabs);
        if (value_due) load_values(value_corner);
        /* This load would delay the first of K and V, so it comes after them. Consumers read the
         * sink only after they have waited for the item's V, and so see it. */
        if (step == 0 && params_.sink.ndim != 0) item.sink = load_sink(params_.sink, item.head);
        value_corner = corner;
        value_due = true;
      }
    }
    if (value_due) load_values(value_corner);
    shared_.q_pipeline.wait_empty(q_);
    shared_.items[published_ % Memory::kItems].steps = 0;
    shared_.q_pipeline.expect(q_, 0);
  }

 private:
  IG_DEVICE int next_tile(const Item &item, int step, int key_tile) {
    if (step > 0) {
      key_tile = item.tiles.last_before(key_tile);
    } else if (item.tiles.count() > 0) {
      key_tile = item.tiles.last();
    }
    shared_.step_tiles[k_.parity][k_.stage] = {key_tile, item.tiles.is_partial(key_tile) ? 1 : 0};
    return key_tile;
  }

  /* A sequence without keys has no box to load: its corner lies past max_k. Its one step works on
   * whatever the stage holds. */
  IG_DEVICE void load(Pipeline<Memory::kStages> &pipeline, Tile<IG_KEY_TILE, kDim> *tiles,
                      PipelineState<Memory::kStages> &place, const ig_tile_map &map,
                      BoxCorner corner, int slabs) const {
    if (corner.at[1] <= params_.geometry.max_k) {
      return pipeline.load(tiles, place, map, corner, slabs);
    }
    pipeline.wait_empty(place);
    pipeline.expect(place, 0);
    place.advance();
  }

  IG_DEVICE void load_values(BoxCorner corner) {
    load(shared_.v_pipeline, shared_.v, v_, params_.v, corner, params_.value_slabs);
  }

  IG_DEVICE uint32_t draw(uint32_t last) const {
    if (params_.tickets == nullptr) return last + ptx::block_count();
    ptx::wait_previous_kernel();
    return ptx::block_count() + ptx::atomic_add(params_.tickets, 1);
  }

  /* Tiles count back from the last query, so that a causal sequence's incomplete tile is its
   * cheapest. With a block mask they must instead line up with the tile table's. */
  IG_DEVICE bool describe(const WorkPlace &place, Item &item) const {
    const Sequence sequence = Sequence::find(params_.geometry, place.sequence);
    const int unit = kHasBlocks<kTier> && params_.table.words != nullptr ? kRows : kWarpgroupRows;
    const int end = ((sequence.q.count + unit - 1) & -unit) - place.tile * kRows;
    if (end <= 0) return false;
    item.head = place.head_set;
    item.sequence = sequence;
    item.first_row = end - kRows;
    const int first = greater(end - kRows, 0);
    const BandTiles in_band = Mask::of(params_.geometry, sequence).key_tiles(first, end - first);
    item.tiles.in_band = in_band;
    if constexpr (kHasBlocks<kTier>) {
      item.tiles.blocks = TileRow::of(params_.table, place.sequence, place.head_set, first / kRows);
    }
    item.steps = greater(kHasBlocks<kTier> ? item.tiles.count() : in_band.count(), 1);
    item.terms.template find<kTier>(params_.terms, place.sequence, place.head_set);
    return true;
  }

  IG_DEVICE void publish(const Item &item) {
    shared_.q_pipeline.wait_empty(q_);
    published_++;
    const int idle = greater(-item.first_row, 0) / kWarpgroupRows;
    int end = Memory::kConsumers;
    if constexpr (kHasBlocks<kTier>) {
      end = lesser(end, tiles_for(item.sequence.q.count - item.first_row, kWarpgroupRows));
    }
    const int bytes = (end - idle) * Tile<kWarpgroupRows, kDim>::bytes(params_.slabs);
    Barrier *full = shared_.q_pipeline.expect(q_, bytes);
    IG_NO_UNROLL for (int consumer = idle; consumer < end; consumer++) {
      const int row = item.first_row + consumer * kWarpgroupRows;
      shared_.q[q_.stage][consumer].load(
          params_.q, item.sequence.q.corner(params_.geometry.max_q, item.head, row), params_.slabs,
          full);
    }
    q_.advance();
  }

  const ig_sm90_forward_params &params_;
  Memory &shared_;
  PipelineState<2> q_;
  PipelineState<Memory::kStages> k_, v_;
  uint32_t published_ = 0;
};

}  // namespace ig::forward
#endif
