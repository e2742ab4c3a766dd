/* Attention forward, sm_90a.
 * Math:  S = logits of Q K^T; LSE = log sum_j exp(S_j); O = exp(S - LSE) V. See docs/semantics.md.
 * Tiles: a work item is kRows queries of one head. K and V pass in tiles of 128 keys.
 * Warps: one thread draws items and issues the loads. Each other warpgroup holds 64 queries. It
 *        starts Q K^T of one tile together with P V of the one before, even across items, and does
 *        the softmax while the next warpgroup has the tensor cores.
 * Order: key tiles descend, summed in f32. A tile that is hidden from a row changes none of its
 *        bits, so they do not depend on kRows or on the rows beside it. */
#ifndef IG_FWD_SM90_CONSUMER_CUH
#define IG_FWD_SM90_CONSUMER_CUH

#include "core/attention/schedule.cuh"
#include "core/attention/softcap.cuh"
#include "core/sm90/pipeline.cuh"
#include "core/sm90/tile.cuh"
#include "fwd/common/statistics.cuh"

namespace ig::forward {

struct Item {
  int steps; /* 0 ends the block's work */
  int head;
  int first_row; /* negative where the first warpgroups have no rows */
  Sequence sequence;
  KeyTiles tiles;
  float sink;
  HeadTerms terms;
  TileRow row; /* only in the tiers that take blocks */

  /* Rows that see no key still take a step, over a tile that the mask then hides. */
  IG_DEVICE int key_tile(int step) const { return tiles.at(steps - 1 - step); }
};

/* In the tiers that take blocks, a step's key tile comes with its K. */
struct Stop {
  int key_tile;
  int is_cut;
};

template <int kDim, int kRows>
struct Shared {
  static constexpr int kGroups = kRows / kWarpgroupRows;
  static constexpr int kStages = kDim == 64 ? 4 : 2;
  static constexpr int kThreads = (kGroups + 1) * kWarpgroupSize;
  /* An item is written before its Q stage is free, and read until the next one's is released. */
  static constexpr int kItems = 8;

  Tile<kWarpgroupRows, kDim> q[2][kGroups];
  Tile<IG_KEY_TILE, kDim> k[kStages], v[kStages];
  Tile<IG_WARP_ROWS, kDim> o[kGroups * kWarpsInGroup];
  Ring<2> q_ring;
  Ring<kStages> k_ring, v_ring;
  Item items[kItems];
  Stop stops[2][kStages]; /* by lap, since K's stage is released while its stop is still in use */
};

template <int kDim, int kRows, ig_tier kTier>
class Loader {
  using Memory = Shared<kDim, kRows>;

 public:
  IG_DEVICE Loader(const ig_forward_params &params, Memory &shared)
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
        key_tile = takes_blocks(kTier) ? next_stop(item, step, key_tile) : item.key_tile(step);
        const BoxCorner corner =
            item.sequence.k.corner(geometry.max_k, head, key_tile * IG_KEY_TILE);
        load(shared_.k_ring, shared_.k, k_, params_.k, corner, params_.slabs);
        if (value_due) load_values(value_corner);
        /* Behind the first loads, which it would delay. The item's V shows it to the others. */
        if (step == 0 && params_.sink.ndim != 0) item.sink = load_sink(params_.sink, item.head);
        value_corner = corner;
        value_due = true;
      }
    }
    if (value_due) load_values(value_corner);
    shared_.q_ring.wait_empty(q_);
    shared_.items[published_ % Memory::kItems].steps = 0;
    shared_.q_ring.expect(q_, 0);
  }

 private:
  IG_DEVICE int next_stop(const Item &item, int step, int key_tile) {
    const KeyTiles &tiles = item.tiles;
    if (step > 0) {
      key_tile = item.row.last_before(tiles, key_tile);
    } else if (item.row.count(tiles) > 0) {
      key_tile = item.row.last_before(tiles, tiles.band.size() > 0 ? tiles.band.end : tiles.sinks);
    }
    shared_.stops[k_.lap][k_.stage] = {key_tile, item.row.cuts(key_tile) ? 1 : 0};
    return key_tile;
  }

  /* A sequence without keys has no box to load, and its step works on what the stage holds. */
  IG_DEVICE void load(Ring<Memory::kStages> &ring, Tile<IG_KEY_TILE, kDim> *tiles,
                      RingPlace<Memory::kStages> &place, const ig_tile_map &map, BoxCorner corner,
                      int slabs) const {
    if (corner.at[1] <= params_.geometry.max_k) return ring.load(tiles, place, map, corner, slabs);
    ring.wait_empty(place);
    ring.expect(place, 0);
    place.advance();
  }

  IG_DEVICE void load_values(BoxCorner corner) {
    load(shared_.v_ring, shared_.v, v_, params_.v, corner, params_.value_slabs);
  }

  IG_DEVICE uint32_t draw(uint32_t last) const {
    if (params_.tickets == nullptr) return last + ptx::block_count();
    ptx::wait_previous_kernel();
    return ptx::block_count() + ptx::atomic_add(params_.tickets, 1);
  }

  /* Tiles count back from the last query, so a causal sequence's part tile is its cheapest. With a
   * block mask they are the table's. */
  IG_DEVICE bool describe(const WorkPlace &place, Item &item) const {
    const Sequence sequence = Sequence::find(params_.geometry, place.sequence);
    const int unit = takes_blocks(kTier) && params_.table.words != nullptr ? kRows : kWarpgroupRows;
    const int end = ((sequence.q.count + unit - 1) & -unit) - place.tile * kRows;
    if (end <= 0) return false;
    item.head = place.lane;
    item.sequence = sequence;
    item.first_row = end - kRows;
    const int first = greater(end - kRows, 0);
    const KeyTiles tiles = Mask::of(params_.geometry, sequence).key_tiles(first, end - first);
    item.tiles = tiles;
    if constexpr (takes_blocks(kTier)) {
      item.row = TileRow::of(params_.table, place.sequence, place.lane, first / kRows);
    }
    item.steps = greater(takes_blocks(kTier) ? item.row.count(tiles) : tiles.count(), 1);
    item.terms.template find<kTier>(params_.terms, place.sequence, place.lane);
    return true;
  }

  IG_DEVICE void publish(const Item &item) {
    shared_.q_ring.wait_empty(q_);
    published_++;
    const int idle = greater(-item.first_row, 0) / kWarpgroupRows;
    int end = Memory::kGroups;
    if constexpr (takes_blocks(kTier)) {
      end = lesser(end, tiles_for(item.sequence.q.count - item.first_row, kWarpgroupRows));
    }
    const int bytes = (end - idle) * Tile<kWarpgroupRows, kDim>::bytes(params_.slabs);
    Barrier *full = shared_.q_ring.expect(q_, bytes);
    IG_NO_UNROLL for (int group = idle; group < end; group++) {
      const int row = item.first_row + group * kWarpgroupRows;
      shared_.q[q_.stage][group].load(
          params_.q, item.sequence.q.corner(params_.geometry.max_q, item.head, row), params_.slabs,
          full);
    }
    q_.advance();
  }

  const ig_forward_params &params_;
  Memory &shared_;
  RingPlace<2> q_;
  RingPlace<Memory::kStages> k_, v_;
  uint32_t published_ = 0;
};

template <typename Element, int kDim, int kRows, ig_tier kTier>
class Warpgroup {
  using Memory = Shared<kDim, kRows>;
  using Scores = float[IG_KEY_TILE / 2];
  static constexpr bool kFull = kTier == IG_TIER_full;
  static constexpr bool kShapesLogits = kFull || kTier == IG_TIER_shaped;
  static constexpr bool kSparse = takes_blocks(kTier);
  using Softmax = RunningSoftmax<kFull>;

 public:
  IG_DEVICE Warpgroup(const ig_forward_params &params, Memory &shared, int warp)
      : params_(params), shared_(shared), warp_(warp), turns_{warp / kWarpsInGroup} {}

  IG_DEVICE void run() {
    if constexpr (ptx::kSumsMustBeSet) fill(output_, 0);
    if (!receive()) return;
    if (turns_.group == Memory::kGroups - 1) turns_.pass();
    first_step();
    while (true) {
      IG_NO_UNROLL for (int step = 1; step < steps_; step++) next_step(step);
      const Item &done = item();
      const bool summed = steps_ > 1;
      q_.advance();
      received_++;
      if (!receive()) return last_step(done, summed);
      step_across(done, summed);
    }
  }

 private:
  IG_DEVICE const Item &item() const { return shared_.items[received_ % Memory::kItems]; }

  IG_DEVICE bool receive() {
    shared_.q_ring.wait_full(q_);
    const Item &work = item();
    steps_ = ptx::uniform(work.steps);
    if (steps_ == 0) return false;
    const Span clear =
        Mask::of(params_.geometry, work.sequence)
            .clear_key_tiles(work.first_row + turns_.group * kWarpgroupRows, kWarpgroupRows);
    const Span band = work.tiles.band;
    const Span steps = {band.end - clear.end, band.end - greater(clear.begin, band.begin)};
    clear_ = {ptx::uniform(kSparse ? clear.begin : steps.begin),
              ptx::uniform(kSparse ? clear.end : steps.end)};
    if (negates()) clear_.end = 0;
    return true;
  }

  IG_DEVICE void first_step() {
    Scores scores;
    wait_for_keys();
    start_scores(scores);
    draw_kept(0);
    finish_product<0>(scores);
    start_softmax(scores);
    round_weights(scores);
  }

  IG_DEVICE void next_step(int step) {
    Scores scores;
    start_both(scores, step, step > 1);
    const typename Softmax::Rescale rescale = add_scores(scores, step);
    finish_output();
    round_weights(scores);
    if (rescale.needed) {
      IG_UNROLL for (int i = 0; i < kDim / 2; i++) output_[i] *= rescale.factor[half_of(i)];
    }
  }

  /* A guess would often fail under a bias or ALiBi. Where it fails, K must still be there. */
  IG_DEVICE typename Softmax::Rescale add_scores(Scores &scores, int step) {
    if constexpr (kShapesLogits) {
      release_keys(step);
      const float size = size_to_cap(scores);
      if (caps() && is_clear(step) && add_capped(scores, size)) return {false, {1, 1}};
      shape_scores(scores, step, size);
      if (!is_clear(step)) apply_mask(scores, step);
      const auto rescale = softmax_.add(scores, params_.terms);
      keep_softmax_ahead();
      return rescale;
    } else {
      const bool clear = is_clear(step);
      const auto rescale = softmax_.add_guessing(scores, params_.terms, clear, [&](bool again) {
        if (again) {
          multiply_in_warp<Element>(scores, shared_.q[q_.stage][turns_.group],
                                    warp_ % kWarpsInGroup * IG_WARP_ROWS, shared_.k[k_.stage]);
        }
        return clear ? Skipped{} : apply_mask(scores, step);
      });
      release_keys(step);
      return rescale;
    }
  }

  /* Where the scores are small, the cap's arithmetic can run between the exponentials. */
  IG_DEVICE bool add_capped(Scores &scores, float size) {
    const ig_tanh_cubic &cubic = params_.terms.cubic;
    const float bound = cap_small_score(size, cubic) * 1.001F; /* rounding may reorder scores */
    if (ptx::any(size > cubic.limit || softmax_.is_moved_by(bound, params_.terms))) return false;
    IG_UNROLL for (float &score : scores) score = cap_small_score(score, cubic);
    softmax_.add_bounded(scores, params_.terms);
    keep_softmax_ahead();
    return true;
  }

  /* The first step of an item, beside the last P V of the item before. */
  IG_DEVICE void step_across(const Item &done, bool summed) {
    Scores scores;
    const Softmax former = softmax_;
    start_both(scores, 0, summed);
    start_softmax(scores);
    const RowTotals totals = totals_of(former, done);
    keep_softmax_ahead();
    finish_output();
    round_weights(scores);
    store(done, totals);
  }

  IG_DEVICE void last_step(const Item &done, bool summed) {
    turns_.take();
    start_output(summed);
    if (turns_.group != Memory::kGroups - 1) turns_.pass();
    const RowTotals totals = totals_of(softmax_, done);
    finish_output();
    store(done, totals);
    if (ptx::elect_one()) ptx::bulk_wait_read();
  }

  IG_DEVICE RowTotals totals_of(const Softmax &softmax, const Item &done) const {
    RowTotals totals = softmax.totals();
    if (params_.sink.ndim != 0) totals.add_sink(done.sink);
    return totals;
  }

  IG_DEVICE bool negates() const { return !kShapesLogits && params_.terms.scale_log2 < 0; }
  IG_DEVICE bool caps() const { return kTier == IG_TIER_shaped && params_.terms.cubic.gain != 0; }
  IG_DEVICE bool drops() const {
    return kTier >= IG_TIER_dropout && params_.terms.dropout.threshold != 0;
  }
  IG_DEVICE int first_row(const Item &work) const { return work.first_row + warp_ * IG_WARP_ROWS; }

  IG_DEVICE int key_tile(int step) const {
    return kSparse ? stop_->key_tile : item().key_tile(step);
  }

  IG_DEVICE void wait_for_keys() {
    shared_.k_ring.wait_full(k_);
    if constexpr (kSparse) stop_ = &shared_.stops[k_.lap][k_.stage];
  }

  /* While the products run. */
  IG_DEVICE void draw_kept(int step) {
    if (!drops()) return;
    const Item &work = item();
    KeepBits<IG_KEY_TILE, false>::draw(params_.terms, work.terms.stream, first_row(work),
                                       key_tile(step) * IG_KEY_TILE, kept_);
  }

  IG_DEVICE void round_weights(Scores &weights) {
    if (drops()) hide(weights, kept_, 0);
    weights_.template round<Element>(weights);
  }

  IG_DEVICE void start_scores(Scores &scores) {
    start_product<Element, kDim>(scores, operand<Major::k>(shared_.q[q_.stage][turns_.group]),
                                 operand<Major::k>(shared_.k[k_.stage]));
  }

  IG_DEVICE void start_output(bool add) {
    shared_.v_ring.wait_full(v_);
    start_product<Element>(output_, weights_, operand<Major::mn>(shared_.v[v_.stage]), add);
  }

  /* Returns with the scores ready and P V still running. */
  IG_DEVICE void start_both(Scores &scores, int step, bool add) {
    wait_for_keys();
    turns_.take();
    start_scores(scores);
    start_output(add);
    turns_.pass();
    draw_kept(step);
    finish_product<1>(scores);
  }

  /* ptxas moves a wgmma wait to the top of its basic block, ahead of the arithmetic that should
   * overlap the product. This wait passes at once, and its loop ends the block. */
  IG_DEVICE void keep_softmax_ahead() { shared_.v_ring.wait_full(v_); }

  IG_DEVICE void finish_output() {
    finish_product<0>(output_);
    shared_.v_ring.release(v_.stage);
    v_.advance();
  }

  IG_DEVICE ScorePlace<false> place_of(int step) const {
    const Item &work = item();
    return {params_.geometry, work.sequence, first_row(work), key_tile(step) * IG_KEY_TILE};
  }

  IG_DEVICE void release_keys(int step) {
    shared_.k_ring.release(k_.stage);
    k_.advance();
    if (step == steps_ - 1) shared_.q_ring.release(q_.stage);
  }

  IG_DEVICE void start_softmax(Scores &scores) {
    release_keys(0);
    shape_scores(scores, 0, size_to_cap(scores));
    softmax_.start(scores, params_.terms, is_clear(0) ? Skipped{} : apply_mask(scores, 0));
  }

  IG_DEVICE float size_to_cap(const Scores &scores) const {
    return caps() ? largest_size(scores) : 0;
  }

  IG_DEVICE void shape_scores(Scores &scores, int step, float size) const {
    if constexpr (kFull) {
      if (params_.terms.softcap != 0) take_tanh(scores, params_.terms.scale);
      place_of(step).template make_logits<Element>(scores, params_.terms, item().terms);
    } else if constexpr (kTier == IG_TIER_shaped) {
      /* With an else, ptxas gives the results registers of their own. */
      if (caps()) cap_scores(scores, size, params_.terms.cubic);
      if (params_.terms.alibi.ndim != 0) {
        place_of(step).add_alibi(scores, params_.terms, item().terms.slope);
      }
    }
  }

  IG_DEVICE bool is_clear(int step) const {
    if constexpr (!kSparse) return clear_.holds(step);
    const Stop stop = *stop_;
    return ptx::uniform(stop.is_cut == 0 && clear_.holds(stop.key_tile) ? 1 : 0) != 0;
  }

  IG_DEVICE Skipped apply_mask(Scores &scores, int step) const {
    if (negates()) {
      IG_UNROLL for (int i = 0; i < IG_KEY_TILE / 2; i++) scores[i] = -scores[i];
    }
    const Item &work = item();
    const Mask mask = Mask::of(params_.geometry, work.sequence);
    const int first_key = key_tile(step) * IG_KEY_TILE;
    const int lane = lane_index();
    uint32_t visible[2];
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int query = first_row(work) + row_in_warp(lane, half);
      visible[half] = columns_in_band<false>(lane, mask, query, first_key);
      if (kSparse && stop_->is_cut != 0) {
        visible[half] &= columns_shown<false, IG_KEY_TILE>(
            params_.terms.blocks, work.terms.blocks_offset, mask, query, first_key);
      }
    }
    if constexpr (!kShapesLogits) return hide_by_halves(scores, visible);
    hide(scores, visible, -kInfinity);
    return {};
  }

  IG_DEVICE void store(const Item &done, RowTotals totals) {
    const ig_forward_outputs &outputs = params_.outputs;
    const Rows rows = done.sequence.q;
    const int row = first_row(done);
    if (ptx::uniform(row >= 0 && row < rows.count ? 1 : 0) == 0) return;
    if constexpr (kTier >= IG_TIER_dropout) {
      IG_UNROLL for (float &inverse : totals.inverse) inverse *= params_.terms.dropout.keep_scale;
    }
    float scaled[kDim / 2];
    IG_UNROLL for (int i = 0; i < kDim / 2; i++) {
      scaled[i] = output_[i] * totals.inverse[half_of(i)];
    }
    if (done.sequence.k.count == 0) fill(scaled, 0);
    if (outputs.o.dtype == IG_F32) {
      store_wide(outputs.o, rows, done.head, row, 0, scaled);
    } else {
      store_rounded(scaled, rows.corner(params_.geometry.max_q, done.head, row));
    }
    const Lse(&lse)[2] = totals.lse;
    store_statistic(outputs.lse, rows, done.head, row, {lse[0].high, lse[1].high});
    if (outputs.lse_low.ndim != 0) {
      store_statistic(outputs.lse_low, rows, done.head, row, {lse[0].low, lse[1].low});
    }
    if constexpr (kFull) store_statistic(outputs.max_logit, rows, done.head, row, totals.max_logit);
    ptx::sync_warp();
  }

  /* Each warp stages and stores its own rows, so it waits for no other. */
  IG_DEVICE void store_rounded(const float (&values)[kDim / 2], BoxCorner corner) {
    Packed<kDim> rounded;
    rounded.template round<Element>(values);
    if (ptx::elect_one()) ptx::bulk_wait_read();
    ptx::sync_warp();
    shared_.o[warp_].write(0, rounded);
    ptx::fence_async_shared();
    ptx::sync_warp();
    if (ptx::elect_one()) {
      shared_.o[warp_].store(params_.o, corner);
      ptx::bulk_commit();
    }
  }

  const ig_forward_params &params_;
  Memory &shared_;
  const int warp_; /* among the computing warps */
  const Turns<Memory::kGroups> turns_;
  RingPlace<2> q_;
  RingPlace<Memory::kStages> k_, v_;
  uint32_t received_ = 0;
  int steps_;
  Span clear_; /* the steps, or with kSparse the key tiles, that the band leaves whole */
  const Stop *stop_;
  Softmax softmax_;
  uint32_t kept_[2];
  Packed<IG_KEY_TILE> weights_;
  float output_[kDim / 2];
};

template <typename Element, int kDim, int kRows, ig_tier kTier>
IG_DEVICE void run_sm90(const ig_forward_params &params) {
  using Memory = Shared<kDim, kRows>;
  auto &shared = ptx::shared_memory<Memory>();
  if (ptx::thread_index() == 0) {
    ptx::map_prefetch(&params.q);
    ptx::map_prefetch(&params.k);
    ptx::map_prefetch(&params.v);
    if (params.outputs.o.dtype != IG_F32) ptx::map_prefetch(&params.o);
    shared.q_ring.init(Memory::kGroups * kWarpsInGroup);
    shared.k_ring.init(Memory::kGroups * kWarpsInGroup);
    shared.v_ring.init(Memory::kGroups * kWarpsInGroup);
    ptx::fence_barrier_init();
  }
  /* A warpgroup without rows multiplies what its Q stage holds. Another kernel's leftovers would
   * give it huge logits, whose slow path would hold up the other warpgroups. */
  for (auto &stage : shared.q) {
    for (auto &tile : stage) tile.clear_from(0, Memory::kThreads);
  }
  if (params.slabs + params.value_slabs < 2 * kDim / IG_SLAB) {
    for (auto &tile : shared.k) tile.clear_from(params.slabs, Memory::kThreads);
    for (auto &tile : shared.v) tile.clear_from(params.value_slabs, Memory::kThreads);
  }
  ptx::fence_async_shared();
  ptx::sync_block();
  const int warp = warp_index();
  if (warp < kWarpsInGroup) {
    ptx::shrink_registers<Memory::kGroups == 2 ? 40 : 32>();
    if (warp == 0 && ptx::elect_one()) Loader<kDim, kRows, kTier>(params, shared).run();
  } else {
    ptx::grow_registers<Memory::kGroups == 2 ? 232 : 160>();
    Warpgroup<Element, kDim, kRows, kTier>(params, shared, warp - kWarpsInGroup).run();
  }
}

}  // namespace ig::forward

#define IG_DEFINE_KERNEL(pass, family, dtype, dim, tier, rows)                          \
  using Memory = ig::forward::Shared<dim, rows>;                                        \
  IG_KERNEL(IG_VARIANT_KERNEL(pass, family, dtype, dim, tier, rows), ig_forward_params, \
            Memory::kThreads, 1, sizeof(Memory),                                        \
            ig::forward::run_sm90<IG_ELEMENT_##dtype, dim, rows, IG_TIER_##tier>)

#endif
