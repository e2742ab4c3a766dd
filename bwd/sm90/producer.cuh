/* The sm90 backward's producer: one thread that draws items, and loads their K and V and each
 * step's Q, dO and row statistics. */
#ifndef IG_BWD_SM90_PRODUCER_CUH
#define IG_BWD_SM90_PRODUCER_CUH

#include "bwd/ograd_dot_o/deferred.cuh"
#include "bwd/sm90/shared.cuh"

namespace ig::backward {

template <int kDim, int kRows, ig_tier kTier>
class Producer {
  using Memory = Shared<kDim, kRows>;

 public:
  IG_DEVICE Producer(const ig_sm90_backward_params &params, Memory &shared)
      : params_(params), shared_(shared) {}

  IG_DEVICE void run() {
    ptx::wait_previous_kernel();
    WorkFinder finder;
    const Item *stretch = nullptr; /* that the next item follows */
    for (PipelineState<kItems> place;; place.advance()) {
      shared_.item_pipeline.wait_empty(place);
      Item &item = shared_.items[place.stage];
      WorkPlace work;
      bool more = false;
      do {
        if (stretch != nullptr) {
          work = {stretch->sequence.index, stretch->part.key_head, stretch->key_tile};
        }
        more = stretch != nullptr ||
               finder.find<true>(params_.schedule, ptx::atomic_add(params_.counters, 1), work);
      } while (more && !item.describe<kRows, kHasTable<kTier>>(
                           params_, work, stretch != nullptr ? stretch->part.rank + 1 : 0));
      if (!more) item.steps = -1;
      shared_.item_pipeline.expect(place, 0);
      if (!more) return;
      if (item.steps > 0) load_item(item);
      stretch = item.part.goes_on(params_.parts.stretches) ? &item : nullptr;
    }
  }

 private:
  IG_DEVICE int slabs() const { return params_.accumulators[IG_DK].slabs; }
  IG_DEVICE int value_slabs() const { return params_.accumulators[IG_DV].slabs; }

  IG_DEVICE bool has_table() const {
    return kHasTable<kTier> && params_.tables[IG_KEYS].words != nullptr;
  }

  IG_DEVICE void publish_dq_split(const Item &item, Item::Step step) {
    const DqSplit split =
        DqSplit::of<kRows>(params_.geometry, item, step,
                           TileRow::of(params_.tables[IG_QUERIES], item.sequence.index,
                                       item.sequence.q, step.head, step.query_tile));
    const auto place = PipelineState<kDqSplits>::after(steps_);
    shared_.dq_split_pipeline.wait_empty(place);
    shared_.dq_splits[place.stage] = split;
    shared_.dq_split_pipeline.expect(place, 0);
  }

  IG_DEVICE BoxCorner key_corner(const Item &item) const {
    return item.sequence.k.corner(params_.geometry.max_k, item.part.key_head,
                                  item.key_tile * IG_KEY_TILE);
  }

  /* The loads come in the order in which their buffers come free. */
  IG_DEVICE void load_item(const Item &item) {
    const bool streams = params_.streams_keys != 0;
    Memory::KeyTile::prefetch(params_.k, key_corner(item), streams);
    Memory::KeyTile::prefetch(params_.v, key_corner(item), streams);
    int query_tile = item.query_tiles.end;
    const auto tiles = [&] { return item.tiles(params_); };
    if (has_table()) shared_.descent.start(tiles, query_tile);
    IG_NO_UNROLL for (int step = 0; step < item.steps; step++) {
      Item::Step next = item.step(params_, step);
      if (has_table()) {
        query_tile = shared_.descent.last_before(tiles, query_tile);
        next = {query_tile, item.part.first_head};
      }
      load_step(item, next, step == 0);
      if (step == 0) {
        PipelineState<1> values = keys_;
        shared_.v_pipeline.load(&shared_.v, values, params_.v, key_corner(item), value_slabs(),
                                streams);
        shared_.k_pipeline.load(&shared_.k, keys_, params_.k, key_corner(item), slabs(), streams);
      }
      if constexpr (kHasTable<kTier>) publish_dq_split(item, next);
      steps_++;
    }
  }

  IG_DEVICE void load_step(const Item &item, Item::Step step, bool is_first) {
    const Rows &rows = item.sequence.q;
    const int first_row = step.query_tile * kRows;
    const BoxCorner corner = rows.corner(params_.geometry.max_q, step.head, first_row);
    const ig_row_stats *stats =
        stats_of(params_.stats, params_.geometry, item.sequence, step.head, first_row);
    shared_.q_pipeline.load(shared_.q, q_, params_.q, corner, slabs());
    /* The first key tile finds dO in DRAM, and with a table any may. dO's two stages cannot hide
     * that latency, so it is prefetched into L2. */
    if (item.key_tile == 0 || has_table()) Memory::QueryTile::prefetch(params_.d_o, corner);

    if (is_first)
      wait_for_stats(params_.deferred, params_.geometry, item.sequence.index, item.part.key_head,
                     params_.parts.group_heads);

    const auto d_o = PipelineState<kGradStages>::after(steps_);
    StepTerms &terms = shared_.steps[d_o.parity][d_o.stage];
    terms.first_query = first_row;
    terms.large = large_lses_of(params_.stats, stats);
    if constexpr (kHasTable<kTier>) {
      terms.is_partial = has_table() && shared_.descent.is_partial(step.query_tile);
      IG_UNROLL for (int consumer = 0; consumer < kConsumers; consumer++) {
        terms.is_masked[consumer] =
            terms.is_partial || !item.unmasked[consumer].holds(step.query_tile);
      }
    }
    terms.head.find<kTier>(params_.terms, item.sequence, step.head);
    const int rows_left = rows.count - first_row;
    shared_.d_o_pipeline.wait_empty(d_o);
    const int stats_bytes = pad_stats(shared_.stats[d_o.stage], rows_left);
    Barrier *full =
        shared_.d_o_pipeline.expect(d_o, Memory::QueryTile::bytes(value_slabs()) + stats_bytes);
    shared_.d_o[d_o.stage].load(params_.d_o, corner, value_slabs(), full);
    ptx::bulk_load(shared_.stats[d_o.stage], stats, stats_bytes, full);
  }

  const ig_sm90_backward_params &params_;
  Memory &shared_;
  PipelineState<1> keys_;
  PipelineState<kQueryStages> q_;
  uint32_t steps_ = 0;
};

}  // namespace ig::backward
#endif
