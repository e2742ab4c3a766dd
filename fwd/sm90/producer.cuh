/* The sm90 forward's producer: one thread that draws items and loads their Q, and their K and V
 * unless the cache loader does. */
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

  IG_DEVICE void run() {
    if (params_.needs_previous != 0) ptx::wait_previous_kernel();
    if (params_.splits.most > 1) ptx::release_next_kernel();
    uint32_t ticket = ptx::block_index();
    WorkFinder finder;
    for (WorkPlace place; finder.find(params_.schedule, ticket, place);) {
      Item &item = shared_.items[published_ % Memory::kItems];
      if (!describe(place, item)) {
        ticket = draw(ticket);
      } else if (params_.has_cache_loader != 0) {
        find_sink(item);
        const auto loader = PipelineState<1>::after(published_);
        shared_.loader_pipeline.expect(loader, 0);
        publish(item);
        shared_.loader_pipeline.wait_empty(PipelineState<1>::after(published_));
        ticket = draw(ticket);
      } else {
        publish(item);
        ticket = load_steps(item, ticket);
      }
    }
    if (value_is_due_) load_values();
    shared_.q_pipeline.wait_empty(q_place());
    shared_.items[published_ % Memory::kItems].steps = 0;
    shared_.q_pipeline.expect(q_place(), 0);
    if (params_.has_cache_loader != 0) shared_.loader_pipeline.expect({}, 0);
  }

 private:
  IG_DEVICE PipelineState<2> q_place() const { return PipelineState<2>::after(published_); }

  /* V follows one tile behind K, the order in which their stages come free. Returns the next
   * ticket. */
  IG_DEVICE uint32_t load_steps(Item &item, uint32_t ticket) {
    const ig_geometry &geometry = params_.geometry;
    const int head = item.head / (geometry.heads_q / geometry.heads_k);
    const int steps = item.steps;
    int key_tile = 0;
    IG_NO_UNROLL for (int step = 0; step < steps; step++) {
      if (step == steps - 1) ticket = draw(ticket);
      key_tile = shared_.template next_tile<kTier>(item, step, key_tile, k_);
      BoxCorner corner = item.sequence.k.corner(geometry.max_k, head, key_tile * IG_KEY_TILE);
      if (item.is_blank != 0) corner.at[1] = -1;
      load(shared_.k_pipeline, shared_.k, k_, params_.k, corner, params_.slabs);
      if (value_is_due_) load_values();
      /* This load would delay the first of K and V, so it comes after them. Consumers read the sink
       * only after they have waited for the item's V, and so see it. */
      if (step == 0) find_sink(item);
      value_corner_ = corner;
      value_is_due_ = true;
      if (!kHasBlocks<kTier> && params_.prefetched_tiles != 0 && item.is_blank == 0)
        prefetch(item, step, corner);
    }
    return ticket;
  }

  IG_DEVICE void prefetch(const Item &item, int step, BoxCorner corner) const {
    const int end = lesser(step + params_.prefetched_tiles + 1, item.steps);
    const int first_row = corner.at[1] - item.key_tile(step) * IG_KEY_TILE;
    IG_NO_UNROLL for (int ahead = step == 0 ? 0 : step + params_.prefetched_tiles; ahead < end;
                      ahead++) {
      corner.at[1] = first_row + item.key_tile(ahead) * IG_KEY_TILE;
      if (ahead > 1) Tile<IG_KEY_TILE, kDim>::prefetch(params_.k, corner);
      Tile<IG_KEY_TILE, kDim>::prefetch(params_.v, corner);
    }
  }

  IG_DEVICE void find_sink(Item &item) const {
    if (params_.outputs.sink.ndim != 0) item.sink = load_sink(params_.outputs.sink, item.head);
  }

  /* A blank item has no box to load. */
  IG_DEVICE void load(Pipeline<Memory::kStages> &pipeline, Tile<IG_KEY_TILE, kDim> *tiles,
                      PipelineState<Memory::kStages> &place, const ig_tile_map &map,
                      BoxCorner corner, int slabs) const {
    if (corner.at[1] >= 0) return pipeline.load(tiles, place, map, corner, slabs);
    pipeline.wait_empty(place);
    pipeline.expect(place, 0);
    place.advance();
  }

  IG_DEVICE void load_values() {
    load(shared_.v_pipeline, shared_.v, v_, params_.v, value_corner_, params_.value_slabs);
  }

  IG_DEVICE uint32_t draw(uint32_t last) const {
    if (params_.tickets == nullptr) return last + ptx::block_count();
    ptx::wait_previous_kernel();
    return ptx::block_count() + ptx::atomic_add(params_.tickets, 1);
  }

  /* Tiles count back from the last query, so that a causal sequence's incomplete tile is its
   * cheapest. With a block mask they must instead line up with the tile table's. */
  IG_DEVICE bool describe(const WorkPlace &place, Item &item) const {
    const ig_geometry &geometry = params_.geometry;
    const Sequence sequence = Sequence::find(geometry, place.sequence);
    const int height = Memory::kConsumers * params_.packing.queries;
    SplitTile split = {};
    if (!split.find(params_.splits, geometry, sequence, tiles_for(sequence.q.count, height),
                    place.tile)) {
      return false;
    }
    const int unit =
        kHasBlocks<kTier> && params_.table.words != nullptr ? height : params_.packing.queries;
    const int end = tiles_for(sequence.q.count, unit) * unit - split.tile * height;
    item.head = place.head_set * params_.packing.heads;
    item.sequence = sequence;
    item.parts = split.parts;
    item.first_query = end - height;
    const int first = greater(end - height, 0);
    const BandTiles in_band = Mask::of(geometry, sequence).key_tiles(first, end - first);
    const Span ranks = in_band.ranks_of(split.keys, IG_KEY_TILE);
    item.tiles.in_band = in_band;
    item.first_rank = ranks.begin;
    int steps = ranks.size();
    if constexpr (kHasBlocks<kTier>) {
      item.tiles.blocks = TileRow::of(params_.table, place.sequence, item.head, first / height);
      if (steps > 0) steps = item.tiles.count(in_band.range_of(ranks));
    }
    item.is_blank = steps == 0 ? 1 : 0;
    item.steps = greater(steps, 1);
    item.terms.template find<kTier>(params_.terms, place.sequence, item.head);
    return true;
  }

  IG_DEVICE void publish(const Item &item) {
    const ig_packing &packing = params_.packing;
    const auto place = q_place();
    const auto first_of = [&](int consumer) {
      return item.first_query + consumer * packing.queries;
    };
    const auto has_rows = [&](int consumer) {
      return Span{0, item.sequence.q.count}.holds(first_of(consumer));
    };
    int rows = 0;
    IG_UNROLL for (int consumer = 0; consumer < Memory::kConsumers; consumer++) {
      if (has_rows(consumer)) rows += packing.heads * packing.queries;
    }
    shared_.q_pipeline.wait_empty(place);
    published_++;
    Barrier *full = shared_.q_pipeline.expect(
        place, rows * params_.slabs * Tile<kWarpgroupRows, kDim>::kRowBytes);
    IG_NO_UNROLL for (int consumer = 0; consumer < Memory::kConsumers; consumer++) {
      if (!has_rows(consumer)) continue;
      shared_.q[place.stage][consumer].load(
          params_.q, item.sequence.q.corner(params_.geometry.max_q, item.head, first_of(consumer)),
          params_.slabs, full);
    }
  }

  const ig_sm90_forward_params &params_;
  Memory &shared_;
  PipelineState<Memory::kStages> k_, v_;
  BoxCorner value_corner_ = {};
  bool value_is_due_ = false;
  uint32_t published_ = 0;
};

}  // namespace ig::forward
#endif
