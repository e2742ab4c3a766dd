/* The sm90 forward's loaders: warps that bring each step's tile of K, or of V. */
#ifndef IG_FWD_SM90_LOADER_CUH
#define IG_FWD_SM90_LOADER_CUH

#include "fwd/sm90/shared.cuh"

namespace ig::forward {

template <typename Memory, ig_tier kTier>
class Loader {
  static constexpr int kKeys = Memory::kKeys;
  using KeyTile = typename Memory::KeyTile;
  using Place = PipelineState<Memory::kStages>;

 public:
  /* Loader 0 brings V, and the others share out K. */
  IG_DEVICE Loader(const ig_sm90_forward_params &params, Memory &shared, int loader)
      : params_(params), shared_(shared), loader_(loader) {}

  IG_DEVICE void run() {
    if (params_.needs_previous != 0) ptx::wait_previous_kernel();
    if (params_.splits.most > 1) ptx::release_next_kernel();
    IG_NO_UNROLL for (uint32_t received = 0;; received++) {
      const auto place = PipelineState<Memory::kItems>::after(received);
      ptx::barrier_wait(&shared_.described[place.stage], place.parity);
      const Item &item = shared_.items[place.stage];
      const int steps = ptx::uniform(item.steps);
      if (steps == 0) return;
      looked_up_ = -1;
      IG_NO_UNROLL for (int step = 0, key_tile = 0; step < steps; step++, advance()) {
        if (loader_ == 1 && step == greater(steps - kLeadSteps, 0)) {
          ptx::barrier_arrive_warp(&shared_.next_item_due);
        }
        key_tile = next_tile(item, step, key_tile);
        load(item, key_tile * kKeys);
        ptx::sync_warp();
        if (!kHasTable<kTier> && params_.prefetched_steps != 0) prefetch(item, step);
      }
    }
  }

 private:
  /* The time that the producer gets to find the next item. More would unbalance the blocks. */
  static constexpr int kLeadSteps = 2;

  IG_DEVICE int operand() const { return loader_ == 0 ? IG_VALUE_OPERAND : IG_SCORE_OPERAND; }
  IG_DEVICE Place place() const {
    return {static_cast<int>(loaded_ % Memory::kStages), loaded_ / Memory::kStages % 2};
  }

  IG_DEVICE void advance() {
    constexpr bool kWraps = (Memory::kStages & (Memory::kStages - 1)) == 0;
    if (++loaded_ == 2 * Memory::kStages && !kWraps) loaded_ = 0;
  }

  IG_DEVICE Pipeline<Memory::kStages> &pipeline() const { return shared_.pipelines[operand()]; }
  IG_DEVICE KeyTile &tile() const { return shared_.tiles[operand()][place().stage]; }

  IG_DEVICE int next_tile(const Item &item, int step, int before) const {
    if constexpr (!kHasTable<kTier>) return item.key_tile(step);
    const int from = step == 0 ? item.key_tile(0) : before + 1;
    const int tile = item.is_blank != 0 ? 0 : item.tiles.first_from(from, IG_MAX_SEQLEN);
    if (loader_ != 1) return tile;
    const bool is_partial = item.is_blank == 0 && item.tiles.is_partial(tile);
    shared_.step_tiles[place().parity][place().stage] = {tile, is_partial ? 1 : 0};
    if (is_partial && params_.terms.masks.ranges.count != 0) prefetch_ranges(item, tile);
    return tile;
  }

  /* The consumers read them by one load after another. */
  IG_DEVICE void prefetch_ranges(const Item &item, int tile) const {
    const ig_key_ranges &ranges = params_.terms.masks.ranges;
    const HeadRanges head = HeadRanges::of(ranges, item.sequence, item.head);
    const int end = lesser((tile + 1) * kKeys, item.sequence.k.count);
    IG_NO_UNROLL for (int key = tile * kKeys + 2 * lane_index(); key < end; key += 2 * kWarpSize) {
      ptx::prefetch_near(head.bounds(ranges, key, 0));
    }
  }

  IG_DEVICE void load(const Item &item, int first_key) {
    if (ptx::uniform(item.is_blank) != 0) {
      begin(0);
    } else if (params_.check.lengths.pages.rows != 0) {
      load_pages(item, first_key);
    } else if (kTier == IG_TIER_full && params_.values_transposed != 0 && loader_ == 0) {
      load_transposed(item, first_key);
    } else {
      const BoxCorner corner =
          item.sequence.k.corner(params_.geometry.max_k, item.key_head, first_key);
      begin(kKeys);
      if (ptx::elect_one()) load_box(item, corner, 0);
    }
  }

  IG_DEVICE void prefetch(const Item &item, int step) const {
    const int ahead = step + params_.prefetched_steps;
    if (ahead < item.steps && ptx::elect_one()) {
      KeyTile::prefetch(params_.keys[operand()],
                        item.sequence.k.corner(params_.geometry.max_k, item.key_head,
                                               item.key_tile(ahead) * kKeys));
    }
    ptx::sync_warp();
  }

  /* Waits for the stage, and tells it how many rows this warp will bring. */
  IG_DEVICE void begin(int rows) const {
    pipeline().wait_empty(place());
    ptx::sync_warp();
    if (ptx::elect_one()) {
      pipeline().expect(place(), rows * params_.slabs[operand()] * KeyTile::kRowBytes);
    }
    ptx::sync_warp();
  }

  IG_DEVICE void load_box(const Item &item, BoxCorner corner, int row) const {
    tile().load_rows(params_.keys[operand()], corner, row, params_.slabs[operand()],
                     &pipeline().full[place().stage], item.streams_keys != 0);
  }

  /* A lane takes a box. The warp looks up 32 boxes at once, which may last it several steps, and
   * does so before it waits for the stage. */
  IG_DEVICE void load_pages(const Item &item, int first_key) {
    const int box_rows = params_.key_box_rows;
    const int window = kWarpSize * box_rows;
    const int rows = loader_ == 0 || params_.key_loaders == 1 ? kKeys : kKeys / 2;
    const int own = first_key + (loader_ == 2 ? rows : 0);
    IG_NO_UNROLL for (int first = own & -window; first < own + rows; first += window) {
      const int key = first + lane_index() * box_rows;
      if (first != looked_up_) {
        corner_ =
            page_corner(params_.check.lengths.pages, item.sequence, item.shown, 0, key, box_rows);
        looked_up_ = first;
      }
      if (first <= own) begin(rows);
      BoxCorner corner = corner_;
      corner.at[2] = item.key_head;
      if (Span{own, own + rows}.holds(key)) load_box(item, corner, key - first_key);
      ptx::sync_warp();
    }
  }

  /* Such a box does not stop at its sequence's end, and 0 times NaN is NaN. So the last tile is
   * cleared from there on before the consumers get it. */
  IG_DEVICE void load_transposed(const Item &item, int first_key) {
    using Transposed = Tile<kInSlabs<Memory::kDim>, kKeys>;
    auto &values = reinterpret_cast<Transposed &>(tile());
    const int keys = lesser<int>(item.sequence.k.count - first_key, kKeys);
    Barrier *barrier = keys == kKeys ? &pipeline().full[place().stage] : &shared_.tail_barrier;
    pipeline().wait_empty(place());
    ptx::sync_warp();
    if (ptx::elect_one()) {
      const int slabs = tiles_for(keys, IG_SLAB);
      ptx::barrier_arrive_expecting(barrier, Transposed::bytes(slabs));
      values.load(params_.keys[IG_VALUE_OPERAND],
                  {{first_key, 0, item.key_head, 0, item.sequence.k.batch}}, slabs, barrier);
    }
    if (keys == kKeys) return;
    ptx::barrier_wait(barrier, tail_parity_);
    tail_parity_ ^= 1U;
    values.clear_columns(keys, lane_index(), kWarpSize);
    ptx::fence_async_shared();
    ptx::sync_warp();
    if (ptx::elect_one()) pipeline().expect(place(), 0);
  }

  const ig_sm90_forward_params &params_;
  Memory &shared_;
  const int loader_;
  uint32_t loaded_ = 0; /* tiles */
  uint32_t tail_parity_ = 0;
  int looked_up_ = -1;    /* the key of lane 0's box */
  BoxCorner corner_ = {}; /* of this lane's, without the head */
};

}  // namespace ig::forward
#endif
