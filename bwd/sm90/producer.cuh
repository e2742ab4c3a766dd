/* DqDkDv's shared memory on sm_90a, and the single threads that move data in and out of it. */
#ifndef IG_BWD_SM90_PRODUCER_CUH
#define IG_BWD_SM90_PRODUCER_CUH

#include "bwd/common/column_stats.cuh"
#include "bwd/common/large_rows.cuh"
#include "bwd/sm90/epilogue.cuh"
#include "core/attention/score_terms.cuh"
#include "core/sm90/pipeline.cuh"

namespace ig::backward {

constexpr int kComputeWarps = kGroups * kWarpsInGroup;
constexpr int kThreads = (kGroups + 1) * kWarpgroupSize;
constexpr int kItems = 4;
constexpr int kQueryStages = 3;
constexpr int kGradStages = 2;
constexpr int kTurns = 4;

/* What the warpgroups need to know of a step, beside its statistics. */
struct StepTerms {
  int first_query;
  /* In the tiers that take blocks: whether they hide some scores, and whether anything hides some
   * of each warpgroup's. */
  bool is_cut, is_masked[kGroups];
  HeadTerms head;
  const Lse *large;
};

template <int kDim, int kRows>
struct Shared {
  using KeyTile = Tile<IG_KEY_TILE, kDim>;
  using QueryTile = Tile<kRows, kDim>;
  using Stats = ig_row_stats[kRows / 2];
  static constexpr int kSlabs = KeyTile::kSlabs;
  static_assert(kRows / IG_PIECE_ROWS * kSlabs == kGroups, "a piece of dQ for each warpgroup");

  /* The piece of a query tile's dQ that a warpgroup computes. */
  static IG_DEVICE int dq_slab(int group) { return group % kSlabs; }
  static IG_DEVICE int dq_row_block(int group) { return group / kSlabs; }

  KeyTile k, v;
  QueryTile q[kQueryStages], d_o[kGradStages];
  Tile<IG_KEY_TILE, kRows> d_scores[2]; /* transposed */
  Slot slots[kSlots];
  Stats stats[kGradStages];
  StepTerms steps[2][kGradStages]; /* by lap, so that they are written before dO comes free */
  Item items[kItems];
  Ring<kItems> item_ring;
  Ring<1> k_ring, v_ring;
  Ring<kQueryStages> q_ring;
  Ring<kGradStages> d_o_ring;
  SlotSignals signals[kSlots];
  /* In the tiers that take blocks, the loader reads the tables for the couriers. */
  Turn turns[kTurns];
  Ring<kTurns> turn_ring;
  ig_tile_word word; /* that holds the query tile: the couriers' acquires keep it out of L1 */

  IG_DEVICE void init() {
    item_ring.init(kComputeWarps + kSlots);
    k_ring.init(kComputeWarps);
    v_ring.init(kComputeWarps);
    q_ring.init(kComputeWarps);
    d_o_ring.init(kComputeWarps);
    turn_ring.init(kGroups);
    IG_UNROLL for (SlotSignals &slot : signals) slot.init();
    ptx::fence_barrier_init();
  }
};

template <int kDim, int kRows, ig_tier kTier>
class Loader {
  using Memory = Shared<kDim, kRows>;

 public:
  IG_DEVICE Loader(const ig_dq_dk_dv_params &params, Memory &shared)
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
      } while (more && !item.describe<kRows, takes_blocks(kTier)>(params_, work));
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
    return takes_blocks(kTier) && params_.tables[IG_KEYS].words != nullptr;
  }

  IG_DEVICE int next_tile(const Item &item, int tile) {
    const int next = last_seen(shared_.word, tile, bit_of(tile) - 1);
    if ((next ^ tile) >= IG_WORD_TILES) shared_.word = item.row(params_).word_of(next);
    return next;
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
    if (has_blocks()) shared_.word = item.row(params_).word_of(query_tile);
    IG_NO_UNROLL for (int step = 0; step < item.steps; step++) {
      Item::Step next = item.step(step, params_.item_heads);
      if (has_blocks()) next = {query_tile = next_tile(item, query_tile), item.first_head};
      load_step(item, next);
      if (step == 0) {
        RingPlace<1> values = keys_;
        shared_.v_ring.load(&shared_.v, values, params_.v, key_corner(item), value_slabs());
        shared_.k_ring.load(&shared_.k, keys_, params_.k, key_corner(item), slabs());
      }
      if constexpr (takes_blocks(kTier)) publish_turn(item, next);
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
    if constexpr (takes_blocks(kTier)) {
      terms.is_cut = has_blocks() && (shared_.word.whole & bit_of(step.query_tile)) == 0;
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

  const ig_dq_dk_dv_params &params_;
  Memory &shared_;
  RingPlace<1> keys_;
  RingPlace<kQueryStages> q_;
  uint32_t steps_ = 0;
};

/* `count` counts the block's steps. Each of a step's two pieces takes its turn once. */
template <int kDim, int kRows>
IG_DEVICE Turn take_turn(Shared<kDim, kRows> &shared, uint32_t count) {
  const auto place = RingPlace<kTurns>::after(count);
  shared.turn_ring.wait_full(place);
  const Turn turn = shared.turns[place.stage];
  ptx::barrier_arrive(&shared.turn_ring.empty[place.stage]);
  return turn;
}

/* A warpgroup's pieces of an item: dQ of each step, then the slabs of dV, then those of dK. */
template <ig_tier kTier, int kDim, int kRows>
IG_DEVICE Piece piece_of(const ig_dq_dk_dv_params &params, Shared<kDim, kRows> &shared,
                         const Item &item, uint32_t earlier_steps, int index, int group) {
  using Memory = Shared<kDim, kRows>;
  if (index >= item.steps) {
    const int slab = index - item.steps;
    return {slab < Memory::kSlabs ? IG_DV : IG_DK,
            item.key_head,
            slab % Memory::kSlabs,
            item.key_tile * IG_KEY_TILE + group * kWarpgroupRows,
            item.part,
            params.group_parts};
  }
  const Turn turn = takes_blocks(kTier) ? take_turn(shared, earlier_steps + index)
                                        : Turn::of<kRows>(params.geometry, item,
                                                          item.step(index, params.item_heads), {});
  return {IG_DQ,
          turn.step.head,
          Memory::dq_slab(group),
          turn.step.query_tile * kRows + Memory::dq_row_block(group) * IG_PIECE_ROWS,
          turn.rank,
          turn.splits};
}

template <ig_tier kTier, int kDim, int kRows>
IG_DEVICE void run_courier(const ig_dq_dk_dv_params &params, Shared<kDim, kRows> &shared,
                           int slot) {
  Courier courier(params, shared.slots[slot], shared.signals[slot]);
  int next = slot;
  uint32_t steps = 0;
  for (RingPlace<kItems> place;; place.advance()) {
    shared.item_ring.wait_full(place);
    const Item &item = shared.items[place.stage];
    if (item.steps < 0) break;
    const int pieces = kGroups * (item.steps + 2 * Shared<kDim, kRows>::kSlabs);
    IG_NO_UNROLL for (; next < pieces; next += kSlots) {
      const int group = 1 - next % kGroups;
      courier.deliver(item.sequence,
                      piece_of<kTier>(params, shared, item, steps, next / kGroups, group), group);
    }
    next -= pieces;
    steps += item.steps;
    courier.hand_on();
    ptx::barrier_arrive(&shared.item_ring.empty[place.stage]);
  }
  ptx::bulk_wait_read();
}

}  // namespace ig::backward
#endif
