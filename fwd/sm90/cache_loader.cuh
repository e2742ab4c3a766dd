/* The sm90 forward's cache loader: a warp that loads K and V where a tile is more than one box, as
 * from pages or a transposed V. The producer hands it one item at a time. */
#ifndef IG_FWD_SM90_CACHE_LOADER_CUH
#define IG_FWD_SM90_CACHE_LOADER_CUH

#include "fwd/sm90/shared.cuh"

namespace ig::forward {

template <int kDim, int kRows, ig_tier kTier>
class CacheLoader {
  using Memory = Shared<kDim, kRows>;
  using KeyTile = Tile<IG_KEY_TILE, kDim>;
  using Place = PipelineState<Memory::kStages>;

 public:
  IG_DEVICE CacheLoader(const ig_sm90_forward_params &params, Memory &shared)
      : params_(params), shared_(shared) {}

  /* V follows one tile behind K, as with the producer. */
  IG_DEVICE void run() {
    ptx::wait_previous_kernel();
    const Item *former = nullptr;
    int key_tile = 0;
    IG_NO_UNROLL for (uint32_t received = 0;; received++) {
      shared_.loader_pipeline.wait_full(PipelineState<1>::after(received));
      const Item &item = shared_.items[received % Memory::kItems];
      const int steps = ptx::uniform(item.steps);
      if (steps == 0) break;
      IG_NO_UNROLL for (int step = 0; step < steps; step++) {
        /* The producer gets the time of two steps to find the next item. */
        if (step == greater(steps - 2, 0)) shared_.loader_pipeline.release(0);
        const int former_tile = key_tile;
        key_tile = shared_.template next_tile<kTier>(item, step, key_tile, Place::after(loaded_));
        load(shared_.k_pipeline, shared_.k, Place::after(loaded_), params_.k, params_.slabs, item,
             key_tile);
        if (former != nullptr) load_values(*former, former_tile);
        former = &item;
        loaded_++;
      }
    }
    if (former != nullptr) load_values(*former, key_tile);
  }

 private:
  IG_DEVICE int key_head(const Item &item) const {
    return item.head / (params_.geometry.heads_q / params_.geometry.heads_k);
  }

  IG_DEVICE BoxCorner corner_of(const Item &item, int key) const {
    const ig_pages &pages = params_.check.lengths.pages;
    if (kTier == IG_TIER_full && pages.rows == 0) {
      return item.sequence.k.corner(params_.geometry.max_k, key_head(item), key);
    }
    return page_corner(pages, item.sequence,
                       ShownKeys::of(Mask::of(params_.geometry, item.sequence)), key_head(item),
                       key, params_.key_box_rows);
  }

  /* A lane takes a box. It looks up its page before it waits for the stage. */
  IG_DEVICE void load(Pipeline<Memory::kStages> &pipeline, KeyTile *tiles, Place place,
                      const ig_tile_map &map, int slabs, const Item &item, int key_tile) const {
    const int rows = item.is_blank != 0 ? 0 : IG_KEY_TILE;
    int row = lane_index() * params_.key_box_rows;
    IG_NO_UNROLL for (int first = 0; first == 0 || first < rows;
                      first += kWarpSize * params_.key_box_rows) {
      BoxCorner corner = {};
      if (first + row < rows) corner = corner_of(item, key_tile * IG_KEY_TILE + first + row);
      if (first == 0) {
        pipeline.wait_empty(place);
        ptx::sync_warp();
        if (ptx::elect_one()) pipeline.expect(place, rows * slabs * KeyTile::kRowBytes);
        ptx::sync_warp();
      }
      if (first + row < rows)
        tiles[place.stage].load_rows(map, corner, first + row, slabs, &pipeline.full[place.stage]);
    }
  }

  IG_DEVICE void load_values(const Item &item, int key_tile) {
    const Place place = Place::after(loaded_ - 1);
    if (kTier == IG_TIER_full && params_.values_transposed != 0 && item.is_blank == 0) {
      return load_transposed(place, item, key_tile * IG_KEY_TILE);
    }
    load(shared_.v_pipeline, shared_.v, place, params_.v, params_.value_slabs, item, key_tile);
  }

  /* Such a box does not stop at its sequence's end, and 0 times NaN is NaN. So the last tile is
   * cleared from there on before the consumers get it. */
  IG_DEVICE void load_transposed(Place place, const Item &item, int first_key) {
    using Transposed = Tile<kDim, IG_KEY_TILE>;
    auto &tile = reinterpret_cast<Transposed &>(shared_.v[place.stage]);
    const int keys = lesser<int>(item.sequence.k.count - first_key, IG_KEY_TILE);
    Barrier *barrier =
        keys == IG_KEY_TILE ? &shared_.v_pipeline.full[place.stage] : &shared_.tail_barrier;
    shared_.v_pipeline.wait_empty(place);
    ptx::sync_warp();
    if (ptx::elect_one()) {
      const int slabs = tiles_for(keys, IG_SLAB);
      ptx::barrier_arrive_expecting(barrier, Transposed::bytes(slabs));
      tile.load(params_.v, {{first_key, 0, key_head(item), 0, item.sequence.k.batch}}, slabs,
                barrier);
    }
    if (keys == IG_KEY_TILE) return;
    ptx::barrier_wait(barrier, tail_parity_);
    tail_parity_ ^= 1U;
    tile.clear_columns(keys, lane_index(), kWarpSize);
    ptx::fence_async_shared();
    ptx::sync_warp();
    if (ptx::elect_one()) shared_.v_pipeline.expect(place, 0);
  }

  const ig_sm90_forward_params &params_;
  Memory &shared_;
  uint32_t loaded_ = 0; /* tiles of K */
  uint32_t tail_parity_ = 0;
};

}  // namespace ig::forward
#endif
