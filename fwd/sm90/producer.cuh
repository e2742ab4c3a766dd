/* The sm90 forward's producer: one thread that draws items, describes them and loads their Q. */
#ifndef IG_FWD_SM90_PRODUCER_CUH
#define IG_FWD_SM90_PRODUCER_CUH

#include "core/attention/lse.cuh"
#include "core/attention/schedule.cuh"
#include "fwd/sm90/shared.cuh"

namespace ig::forward {

template <typename Memory, ig_tier kTier>
class Producer {
  using Work = typename Memory::Work;

 public:
  IG_DEVICE Producer(const ig_sm90_forward_params &params, Memory &shared)
      : params_(params), shared_(shared) {}

  IG_DEVICE void run() {
    if (params_.needs_previous != 0) ptx::wait_previous_kernel();
    uint32_t ticket = ptx::block_index();
    WorkFinder finder;
    for (WorkPlace place; finder.find(params_.schedule, ticket, place); ticket = draw(ticket)) {
      if (!describe(place, item())) continue;
      tell_loaders();
      load_queries(item());
      describe_scores(item());
      shared_.q_pipeline.expect(q_place(), 0);
      ptx::barrier_wait(&shared_.next_item_due, published_++ % 2);
    }
    item().steps = 0;
    IG_UNROLL for (int &steps : item().own_steps) steps = 0;
    tell_loaders();
    shared_.q_pipeline.wait_empty(q_place());
    for (int i = 0; i < Memory::kQArrivals; i++) shared_.q_pipeline.expect(q_place(), 0);
  }

 private:
  IG_DEVICE Work &item() const { return shared_.items[published_ % Memory::kItems]; }
  IG_DEVICE auto q_place() const { return PipelineState<Memory::kQStages>::after(published_); }

  IG_DEVICE void tell_loaders() const {
    ptx::barrier_arrive_expecting(&shared_.described[published_ % Memory::kItems], 0);
  }

  IG_DEVICE uint32_t draw(uint32_t last) const {
    if (params_.tickets == nullptr) return last + ptx::block_count();
    ptx::wait_previous_kernel();
    return ptx::block_count() + ptx::atomic_add(params_.tickets, 1);
  }

  /* Tiles count back from the last query, so that a causal sequence's incomplete tile is its
   * cheapest. With a tile table they must instead line up with its rows. */
  IG_DEVICE bool describe(const WorkPlace &place, Work &item) const {
    const ig_geometry &geometry = params_.geometry;
    item.sequence = Sequence::find(geometry, place.sequence);
    item.head = place.head_set * params_.packing.heads;
    item.key_head = item.head / (geometry.heads_q / geometry.heads_k);
    ptx::forget_memory();
    const Sequence &sequence = item.sequence;
    const int height = Memory::kConsumers * params_.packing.queries;
    const int shares = tiles_for(sequence.q.count, params_.packing.queries);
    const int tiles = tiles_for(shares, Memory::kConsumers);
    SplitTile split = {};
    if (!split.find(params_.splits, geometry, sequence, tiles, place.tile)) return false;
    const bool has_table = kHasTable<kTier> && params_.table.words != nullptr;
    const int end =
        (has_table ? tiles * height : shares * params_.packing.queries) - split.tile * height;
    item.parts = split.parts;
    item.streams_keys = tiles == 1 ? params_.may_stream_keys : 0;
    item.first_query = end - height;
    ptx::forget_memory();
    find_keys(item, split.keys, {greater(end - height, 0), end}, tiles - 1 - split.tile);
    ptx::forget_memory();
    return true;
  }

  /* `tile` counts from the first query. */
  IG_DEVICE void find_keys(Item &item, Span keys, Span queries, int tile) const {
    const Sequence &sequence = item.sequence;
    const Mask mask = Mask::of(params_.geometry, sequence);
    const BandTiles in_band = mask.key_tiles(queries.begin, queries.size(), Memory::kKeys);
    const Span ranks = in_band.ranks_of(keys, Memory::kKeys);
    item.tiles.in_band = in_band;
    item.first_rank = ranks.begin;
    int steps = ranks.size();
    if constexpr (kHasTable<kTier>) {
      item.tiles.row = TileRow::of(params_.table, sequence.index, sequence.q, item.head, tile);
      if (steps > 0) steps = item.tiles.count(in_band.range_of(ranks));
    }
    item.is_blank = steps == 0 ? 1 : 0;
    item.steps = greater(steps, 1);
    if (params_.check.lengths.pages.rows != 0) {
      item.shown = ShownKeys::of(Mask::of(params_.geometry, sequence));
    }
  }

  IG_DEVICE void find_keys(CellItem &item, Span keys, Span queries, int tile) const {
    const Sequence &sequence = item.sequence;
    const BandTiles in_band =
        Mask::of(params_.geometry, sequence).key_tiles(queries.begin, queries.size(), IG_CELL);
    const Span cells = in_band.range_of(in_band.ranks_of(keys, IG_CELL));
    item.cells = {cells.begin & -segment_cells(params_.splits), cells.end};
    item.steps = 1;
    item.is_blank = 0;
    IG_NO_UNROLL for (int consumer = 0; consumer < Memory::kConsumers; consumer++) {
      ptx::forget_memory();
      const int row = Memory::kConsumers * tile + consumer;
      item.own_cells[consumer] = {};
      if (row * IG_CELL >= sequence.q.count) continue;
      item.own_cells[consumer] = {
          Mask::of(params_.geometry, sequence).key_tiles(row * IG_CELL, IG_CELL, IG_CELL),
          TileRow::of(params_.table, sequence.index, sequence.q, item.head, row)};
    }
  }

  /* O would spoil the zeros of a slab that no load fills. After a short item, the next Q but one
   * would wait for O to leave. */
  IG_DEVICE bool may_lend_queries(const Item &item) const {
    constexpr int kLeastSteps = 4;
    return params_.slabs[IG_SCORE_OPERAND] * IG_SLAB == Memory::kDim && item.steps >= kLeastSteps;
  }

  /* The part that only the consumers need. */
  IG_DEVICE void describe_scores(Item &item) const {
    if (params_.outputs.sink.ndim != 0) item.sink = load_sink(params_.outputs.sink, item.head);
    item.terms.template find<kTier>(params_.terms, item.sequence, item.head);
    item.is_staged = params_.has_o_map != 0 && item.is_blank == 0 && !item.parts.is_split() ? 1 : 0;
    if (!Memory::kHasWarpMemory && !may_lend_queries(item)) item.is_staged = 0;
    describe_consumers(item);
    ptx::forget_memory();
  }

  IG_DEVICE void describe_consumers(Item &item) const {
    const int queries = params_.packing.queries;
    IG_NO_UNROLL for (int consumer = 0; consumer < Memory::kConsumers; consumer++) {
      ptx::forget_memory();
      const BandTiles in_band = item.tiles.in_band;
      const int first = item.first_query + consumer * queries;
      item.own_steps[consumer] =
          Span{0, item.sequence.q.count}.holds(first) ? item.steps : -item.steps;
      const Span tiles = Mask::of(params_.geometry, item.sequence)
                             .unmasked_key_tiles(first, queries, Memory::kKeys);
      const int to_step = in_band.sinks - in_band.band.begin - item.first_rank;
      item.unmasked[consumer] =
          kHasTable<kTier>
              ? tiles
              : Span{greater(tiles.begin, in_band.band.begin) + to_step, tiles.end + to_step};
    }
  }

  IG_DEVICE void load_queries(const Item &item) const {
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
    if constexpr (Memory::kHeld > 0) ptx::barrier_wait(&shared_.held_q_read, (published_ + 1) % 2);
    const int slabs = params_.slabs[IG_SCORE_OPERAND];
    Barrier *full = shared_.q_pipeline.expect(place, rows * slabs * Memory::KeyTile::kRowBytes);
    IG_NO_UNROLL for (int consumer = 0; consumer < Memory::kConsumers; consumer++) {
      if (!has_rows(consumer)) continue;
      BoxCorner corner =
          item.sequence.q.corner(params_.geometry.max_q, item.head, first_of(consumer));
      if constexpr (Memory::kHeld > 0)
        shared_.held_q[consumer].load(params_.q, corner, slabs, full);
      if constexpr (Memory::kHeld < Memory::kDim) {
        const int left = slabs - Memory::kHeld / IG_SLAB;
        corner.at[0] = Memory::kHeld;
        if (Memory::kHeld == 0 || left > 0) {
          shared_.q[place.stage][consumer].load(params_.q, corner, left, full);
        }
      }
    }
  }

  const ig_sm90_forward_params &params_;
  Memory &shared_;
  uint32_t published_ = 0;
};

}  // namespace ig::forward
#endif
