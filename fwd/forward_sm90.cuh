/* Attention forward, sm_90a.
 * Math:  S = scale * Q K^T + mask; LSE = log sum_j exp(S_j); O = exp(S - LSE) V.
 * Tiles: a work item is kRows queries of one head. K and V pass in tiles of 128 keys.
 * Warps: one thread draws items and issues the loads. Each other warpgroup holds 64 queries. It
 *        starts Q K^T of one tile together with P V of the one before, even across items, and does
 *        the softmax while the next warpgroup has the tensor cores.
 * Order: key tiles descend, summed in f32. A tile that is hidden from a row changes none of its
 *        bits, so they do not depend on kRows or on the rows beside it. */
#ifndef IG_FWD_FORWARD_SM90_CUH
#define IG_FWD_FORWARD_SM90_CUH

#include "core/element.cuh"
#include "core/ring.cuh"
#include "core/tile.cuh"
#include "core/variants.h"
#include "fwd/forward_params.h"
#include "fwd/softmax.cuh"

namespace ig::forward {

struct Item {
  int steps; /* 0 ends the block's work */
  int head;
  int first_row; /* negative where the first warpgroups have no rows */
  Sequence sequence;
  KeyTiles tiles;

  /* Rows that see no key still take a step, over a tile that the mask then hides. */
  IG_DEVICE int key_tile(int step) const { return tiles.at(steps - 1 - step); }
};

template <int kDim, int kRows>
struct Shared {
  static constexpr int kGroups = kRows / kWarpgroupRows;
  static constexpr int kStages = kDim == 64 ? 4 : 2;
  static constexpr int kThreads = (kGroups + 1) * kWarpgroupSize;
  /* An item is read until its output is stored, which is after its Q stage is released. */
  static constexpr int kItems = 4;

  Tile<kWarpgroupRows, kDim> q[2][kGroups];
  Tile<IG_KEY_TILE, kDim> k[kStages], v[kStages];
  Tile<IG_WARP_ROWS, kDim> o[kGroups * kWarpsInGroup];
  Ring<2> q_ring;
  Ring<kStages> k_ring, v_ring;
  Item items[kItems];
};

template <int kDim, int kRows>
class Loader {
  using Memory = Shared<kDim, kRows>;

 public:
  IG_DEVICE Loader(const ig_forward_params &params, Memory &shared)
      : params_(params), shared_(shared) {}

  /* V follows one tile behind K, the order in which their stages come free. */
  IG_DEVICE void run() {
    const ig_geometry &geometry = params_.geometry;
    uint32_t ticket = ptx::block_index();
    BoxCorner value_corner = {};
    bool value_due = false;
    while (ticket < params_.order.lanes * params_.order.tiles) {
      const Item item = item_of(ticket);
      publish(item);
      const int head = item.head / (geometry.heads_q / geometry.heads_k);
      IG_NO_UNROLL for (int step = 0; step < item.steps; step++) {
        if (step == item.steps - 1) ticket = draw(ticket);
        const BoxCorner corner =
            item.sequence.k.corner(geometry.max_k, head, item.key_tile(step) * IG_KEY_TILE);
        load(shared_.k_ring, shared_.k, k_, params_.k, corner);
        if (value_due) load(shared_.v_ring, shared_.v, v_, params_.v, value_corner);
        value_corner = corner;
        value_due = true;
      }
    }
    if (value_due) load(shared_.v_ring, shared_.v, v_, params_.v, value_corner);
    shared_.q_ring.wait_empty(q_);
    shared_.items[published_ % Memory::kItems].steps = 0;
    shared_.q_ring.expect(q_, 0);
  }

 private:
  /* A sequence without keys has no box to load, and its step works on what the stage holds. */
  IG_DEVICE void load(Ring<Memory::kStages> &ring, Tile<IG_KEY_TILE, kDim> *tiles,
                      RingPlace<Memory::kStages> &place, const ig_tile_map &map,
                      BoxCorner corner) const {
    if (corner.at[1] <= params_.geometry.max_k) return ring.load(tiles, place, map, corner);
    ring.wait_empty(place);
    ring.expect(place, 0);
    place.advance();
  }

  IG_DEVICE uint32_t draw(uint32_t last) const {
    if (params_.tickets == nullptr) return last + ptx::block_count();
    ptx::wait_previous_kernel();
    return ptx::block_count() + ptx::atomic_add(params_.tickets, 1);
  }

  /* Tiles count back from the last query, so a causal sequence's part tile is its cheapest. */
  IG_DEVICE Item item_of(uint32_t ticket) const {
    const ig_geometry &geometry = params_.geometry;
    const WorkPlace place = place_of(params_.order, ticket);
    Item item;
    item.head = place.lane % geometry.heads_q;
    item.sequence = Sequence::find(geometry, place.lane / geometry.heads_q);
    const int queries = item.sequence.q.count;
    item.first_row = tiles_for(queries, kWarpgroupRows) * kWarpgroupRows - (place.tile + 1) * kRows;
    const int first = greater(item.first_row, 0);
    item.tiles = Mask::of(geometry, item.sequence).key_tiles(first, item.first_row + kRows - first);
    item.steps = greater(item.tiles.count(), 1);
    return item;
  }

  IG_DEVICE void publish(const Item &item) {
    shared_.q_ring.wait_empty(q_);
    shared_.items[published_++ % Memory::kItems] = item;
    const int idle = greater(-item.first_row, 0) / kWarpgroupRows;
    Barrier *full = shared_.q_ring.expect(q_, (Memory::kGroups - idle) * sizeof shared_.q[0][0]);
    IG_NO_UNROLL for (int group = idle; group < Memory::kGroups; group++) {
      const int row = item.first_row + group * kWarpgroupRows;
      shared_.q[q_.stage][group].load(
          params_.q, item.sequence.q.corner(params_.geometry.max_q, item.head, row), full);
    }
    q_.advance();
  }

  const ig_forward_params &params_;
  Memory &shared_;
  RingPlace<2> q_;
  RingPlace<Memory::kStages> k_, v_;
  uint32_t published_ = 0;
};

template <typename Element, int kDim, int kRows>
class Warpgroup {
  using Memory = Shared<kDim, kRows>;
  using Scores = float[IG_KEY_TILE / 2];

 public:
  IG_DEVICE Warpgroup(const ig_forward_params &params, Memory &shared, int warp)
      : params_(params), shared_(shared), warp_(warp), turns_{warp / kWarpsInGroup} {}

  IG_DEVICE void run() {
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
    /* The steps that lie in the band and need no mask. */
    const Span clear =
        Mask::of(params_.geometry, work.sequence)
            .clear_key_tiles(work.first_row + turns_.group * kWarpgroupRows, kWarpgroupRows);
    const Span band = work.tiles.band;
    clear_steps_ = {ptx::uniform(band.end - clear.end),
                    ptx::uniform(band.end - greater(clear.begin, band.begin))};
    if (params_.scale_log2 < 0) clear_steps_.end = 0;
    return true;
  }

  IG_DEVICE void first_step() {
    Scores scores;
    shared_.k_ring.wait_full(k_);
    start_scores(scores);
    finish_product<0>(scores);
    take_scores(scores, 0);
    softmax_.start(scores, scale());
    weights_.template round<Element>(scores);
  }

  IG_DEVICE void next_step(int step) {
    Scores scores;
    start_both(scores, step > 1);
    take_scores(scores, step);
    const RunningSoftmax::Rescale rescale = softmax_.add(scores, scale());
    keep_softmax_ahead();
    finish_output();
    weights_.template round<Element>(scores);
    if (rescale.needed) {
      IG_UNROLL for (int i = 0; i < kDim / 2; i++) output_[i] *= rescale.factor[half_of(i)];
    }
  }

  /* The first step of an item, beside the last P V of the item before. */
  IG_DEVICE void step_across(const Item &done, bool summed) {
    Scores scores;
    const RunningSoftmax former = softmax_;
    start_both(scores, summed);
    take_scores(scores, 0);
    softmax_.start(scores, scale());
    const RunningSoftmax::Totals totals = former.totals();
    keep_softmax_ahead();
    finish_output();
    weights_.template round<Element>(scores);
    store(done, totals);
  }

  IG_DEVICE void last_step(const Item &done, bool summed) {
    turns_.take();
    start_output(summed);
    if (turns_.group != Memory::kGroups - 1) turns_.pass();
    const RunningSoftmax::Totals totals = softmax_.totals();
    finish_output();
    store(done, totals);
    if (ptx::elect_one()) ptx::bulk_wait_read();
  }

  IG_DEVICE float scale() const { return __builtin_fabsf(params_.scale_log2); }

  IG_DEVICE void start_scores(Scores &scores) {
    start_product<Element, kDim>(scores, operand<Major::k>(shared_.q[q_.stage][turns_.group]),
                                 operand<Major::k>(shared_.k[k_.stage]));
  }

  IG_DEVICE void start_output(bool add) {
    shared_.v_ring.wait_full(v_);
    start_product<Element>(output_, weights_, operand<Major::mn>(shared_.v[v_.stage]), add);
  }

  /* Returns with the scores ready and P V still running. */
  IG_DEVICE void start_both(Scores &scores, bool add) {
    shared_.k_ring.wait_full(k_);
    turns_.take();
    start_scores(scores);
    start_output(add);
    turns_.pass();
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

  IG_DEVICE void take_scores(Scores &scores, int step) {
    shared_.k_ring.release(k_.stage);
    k_.advance();
    if (step == steps_ - 1) shared_.q_ring.release(q_.stage);
    if (!clear_steps_.holds(step)) apply_mask(scores, step);
  }

  IG_DEVICE void apply_mask(Scores &scores, int step) const {
    if (params_.scale_log2 < 0) {
      IG_UNROLL for (int i = 0; i < IG_KEY_TILE / 2; i++) scores[i] = -scores[i];
    }
    const Item &work = item();
    const Mask mask = Mask::of(params_.geometry, work.sequence);
    const int first_key = work.key_tile(step) * IG_KEY_TILE;
    const int lane = lane_index();
    uint32_t visible[2];
    IG_UNROLL for (int half = 0; half < 2; half++) {
      const int query = work.first_row + warp_ * IG_WARP_ROWS + row_in_warp(lane, half);
      visible[half] = columns_in(lane, mask.band_keys(query), first_key) |
                      columns_before(lane, mask.sink_end(query) - first_key);
    }
    hide(scores, visible, -kInfinity);
  }

  /* Each warp stages and stores its own rows, so it waits for no other. */
  IG_DEVICE void store(const Item &done, const RunningSoftmax::Totals &totals) {
    const Rows rows = done.sequence.q;
    const int first_row = done.first_row + warp_ * IG_WARP_ROWS;
    const int head = done.head;
    float scaled[kDim / 2];
    IG_UNROLL for (int i = 0; i < kDim / 2; i++) {
      scaled[i] = output_[i] * totals.inverse[half_of(i)];
    }
    Packed<kDim> rounded;
    rounded.template round<Element>(scaled);
    if (done.sequence.k.count == 0) rounded = {};
    if (ptx::elect_one()) ptx::bulk_wait_read();
    ptx::sync_warp();
    shared_.o[warp_].write(0, rounded);
    ptx::fence_async_shared();
    ptx::sync_warp();
    const bool exists = first_row >= 0 && first_row < rows.count;
    if (exists && ptx::elect_one()) {
      shared_.o[warp_].store(params_.o, rows.corner(params_.geometry.max_q, head, first_row));
      ptx::bulk_commit();
    }
    const ig_tensor &lse = params_.lse;
    const int lane = lane_index();
    const int half = lane % 4;
    const int row = first_row + row_in_warp(lane, half);
    if (exists && lse.ndim != 0 && half < 2 && row < rows.count) {
      static_cast<float *>(lse.data)[statistic_offset(lse, rows, head, row)] =
          half == 0 ? totals.lse[0] : totals.lse[1];
    }
    ptx::sync_warp();
  }

  const ig_forward_params &params_;
  Memory &shared_;
  const int warp_; /* among the computing warps */
  const Turns<Memory::kGroups> turns_;
  RingPlace<2> q_;
  RingPlace<Memory::kStages> k_, v_;
  uint32_t received_ = 0;
  int steps_;
  Span clear_steps_;
  RunningSoftmax softmax_;
  Packed<IG_KEY_TILE> weights_;
  float output_[kDim / 2];
};

template <typename Element, int kDim, int kRows>
IG_DEVICE void run_sm90(const ig_forward_params &params) {
  using Memory = Shared<kDim, kRows>;
  auto &shared = ptx::shared_memory<Memory>();
  if (ptx::thread_index() == 0) {
    ptx::map_prefetch(&params.q);
    ptx::map_prefetch(&params.k);
    ptx::map_prefetch(&params.v);
    ptx::map_prefetch(&params.o);
    shared.q_ring.init(Memory::kGroups * kWarpsInGroup);
    shared.k_ring.init(Memory::kGroups * kWarpsInGroup);
    shared.v_ring.init(Memory::kGroups * kWarpsInGroup);
    ptx::fence_barrier_init();
  }
  ptx::sync_block();
  const int warp = warp_index();
  if (warp < kWarpsInGroup) {
    ptx::shrink_registers<Memory::kGroups == 2 ? 40 : 32>();
    if (warp == 0 && ptx::elect_one()) Loader<kDim, kRows>(params, shared).run();
  } else {
    ptx::grow_registers<Memory::kGroups == 2 ? 232 : 160>();
    Warpgroup<Element, kDim, kRows>(params, shared, warp - kWarpsInGroup).run();
  }
}

}  // namespace ig::forward

#define IG_DEFINE_VARIANT(family, dtype, dim, forward_rows, backward_rows)                       \
  using Memory = ig::forward::Shared<dim, forward_rows>;                                         \
  IG_KERNEL(IG_VARIANT_KERNEL(forward, family, dtype, dim), ig_forward_params, Memory::kThreads, \
            1, sizeof(Memory), ig::forward::run_sm90<IG_ELEMENT_##dtype, dim, forward_rows>)

#endif
