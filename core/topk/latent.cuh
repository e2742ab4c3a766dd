/* The frame of Hopper's top-k kernels, for a V that is the first 512 columns of K. A block stays on
 * each multiprocessor, and takes items of 64 heads of a query in turn. Its first warpgroup gathers
 * their keys with cp.async, since TMA cannot gather rows into a swizzled tile. */
#ifndef IG_CORE_TOPK_LATENT_CUH
#define IG_CORE_TOPK_LATENT_CUH

#include <cstddef>

#include "core/sm90/pipeline.cuh"
#include "core/sm90/tile.cuh"
#include "core/topk/logits.cuh"
#include "core/topk/query.cuh"

namespace ig::topk {

/* A tile of keys arrives in runs of slabs, so that its first product can follow them. */
constexpr int kRuns = 3, kRunSlabs = 3;

struct NoRows {};

/* With kHasGradient, an item has its rows of dO too. */
template <int kKeyDim, int kKeyStages, bool kHasGradient>
struct LatentRows {
  static constexpr int kDim = kKeyDim, kStages = kKeyStages, kItems = 2;
  static constexpr bool kLoadsGradient = kHasGradient;

  Tile<IG_SLOT_TILE, kDim> k[kStages];
  Tile<IG_PART_HEADS, kDim> q;
  std::conditional_t<kHasGradient, Tile<IG_PART_HEADS, IG_MAX_DIM_V>, NoRows> d_o;
};

/* These are apart from the rows, so that no tile's alignment wastes memory. */
template <typename Rows>
struct LatentSignals {
  Item items[Rows::kItems];      /* negative tiles end the block's work */
  Item loading[kWarpgroupWarps]; /* each loader's copy, which spares its registers */
  uint16_t seen_by_warp[Rows::kStages][kWarpgroupWarps];
  Pipeline<Rows::kItems> item_pipeline;
  /* An item's heads have arrived once its first run of keys has. */
  Barrier arrived[Rows::kStages][kRuns], keys_read[Rows::kStages];
  Barrier heads_read;

  /* With the warps that release an item, a tile of keys, and the heads. */
  IG_DEVICE void init(int item_warps, int key_warps, int head_warps) {
    item_pipeline.init(item_warps);
    IG_UNROLL for (int stage = 0; stage < Rows::kStages; stage++) {
      IG_UNROLL for (Barrier &run : arrived[stage]) ptx::barrier_init(&run, kWarpgroupWarps);
      ptx::barrier_init(&keys_read[stage], key_warps);
    }
    ptx::barrier_init(&heads_read, head_warps);
  }

  IG_DEVICE SlotBits seen(int stage) const {
    SlotBits bits = 0;
    IG_UNROLL for (int warp = 0; warp < kWarpgroupWarps; warp++) {
      bits |= SlotBits{seen_by_warp[stage][warp]} << (warp * IG_WARP_ROWS);
    }
    return bits;
  }

  /* By a consumer's warp. Calls visit(item, its tiles) for each of the block's. */
  template <typename Visit>
  IG_DEVICE void for_items(Visit visit) {
    IG_NO_UNROLL for (PipelineState<Rows::kItems> place;; place.advance()) {
      item_pipeline.wait_full(place);
      const int tiles = ptx::uniform(items[place.stage].tiles);
      if (tiles < 0) return;
      visit(items[place.stage], tiles);
      ptx::sync_warp();
      item_pipeline.release(place.stage);
    }
  }
};

/* By a warpgroup. Starts Q K^T of a tile, each run as it arrives. */
template <typename Element, typename Rows>
IG_DEVICE void start_scores(Scores &scores, const Rows &rows, LatentSignals<Rows> &signals,
                            PipelineState<Rows::kStages> keys) {
  constexpr int kRunSteps = kRunSlabs * IG_SLAB / 16;
  const auto q = operand<Major::k>(rows.q);
  const auto k = operand<Major::k>(rows.k[keys.stage]);
  IG_UNROLL for (int run = 0; run < kRuns; run++) {
    ptx::barrier_wait(&signals.arrived[keys.stage][run], keys.parity);
    ptx::wgmma_fence();
    IG_UNROLL for (int step = run * kRunSteps; step < (run + 1) * kRunSteps; step++) {
      if (step >= Rows::kDim / 16) break;
      ptx::wgmma<Element, Major::k, Major::k>(scores, q.at(step), k.at(step), step > 0);
    }
    ptx::wgmma_commit();
  }
}

/* The four rows of a tile in which a loader's lane copies one chunk of each slab. */
class LaneRows {
  static constexpr int kChunks = 8, kPassRows = kWarpSize / kChunks;
  static constexpr int kPasses = IG_WARP_ROWS / kPassRows;
  using Chunk = Vector<uint32_t, 4>;

 public:
  /* Lane l gives the offset of the warp's row l % 16. A row without its bit becomes zeros. */
  IG_DEVICE LaneRows(const ig_tensor &tensor, int64_t offset, uint32_t existing) {
    const int lane = lane_index();
    const auto row = static_cast<int>(lane / kChunks);
    const uint16_t *start = static_cast<const uint16_t *>(tensor.data) + offset;
    IG_UNROLL for (int pass = 0; pass < kPasses; pass++) {
      const int64_t address =
          ptx::shuffle(reinterpret_cast<int64_t>(start), pass * kPassRows + row);
      sources_[pass] = reinterpret_cast<const Chunk *>(address) + lane % kChunks;
    }
    existing_ = existing >> row;
    target_ = (fresh_warp_index() * IG_WARP_ROWS + row) * kChunks + (lane % kChunks ^ row);
  }

  template <int kColumns>
  IG_DEVICE void copy(Tile<kWarpgroupRows, kColumns> &tile, int first_slab = 0,
                      int slabs = kColumns / IG_SLAB) const {
    IG_UNROLL for (int pass = 0; pass < kPasses; pass++) {
      const uint32_t target = (target_ ^ pass % 2 * kPassRows) + pass * kWarpSize;
      IG_UNROLL for (int slab = first_slab; slab < first_slab + slabs; slab++) {
        if (slab >= tile.kSlabs) break;
        ptx::copy_async_if(true, reinterpret_cast<Chunk *>(tile.chunks[slab]) + target,
                           sources_[pass] + ptrdiff_t{slab} * kChunks,
                           (existing_ >> (pass * kPassRows) & 1U) != 0);
      }
    }
  }

 private:
  const Chunk *sources_[kPasses];
  uint32_t existing_, target_;
};

/* One of the four warps that load. Each takes 16 rows of every tile. */
template <typename Rows>
class LatentLoader {
 public:
  IG_DEVICE LatentLoader(const ig_topk_inputs &inputs, Rows &rows, LatentSignals<Rows> &signals)
      : inputs_(inputs), rows_(rows), signals_(signals) {}

  /* The block takes `run` items in a row. */
  IG_DEVICE void run(uint32_t run) {
    const uint32_t count = Item::count(inputs_, IG_PART_HEADS);
    IG_NO_UNROLL for (uint32_t index = ptx::block_index() * run; index < count;) {
      Item item = {};
      if (item.find(inputs_, IG_PART_HEADS, index, saw_bad_id_)) {
        publish(item);
        load(signals_.loading[fresh_warp_index()]);
      }
      if (++index % run == 0) index += lesser((ptx::block_count() - 1) * run, count - index);
    }
    publish({{}, 0, 0, -1});
    report_bad_ids(inputs_, saw_bad_id_);
  }

 private:
  IG_DEVICE void publish(const Item &item) {
    if (lane_index() == 0) signals_.loading[fresh_warp_index()] = item;
    ptx::sync_warp();
    ptx::forget_memory();
    if (ptx::fresh_thread_index() == 0) {
      signals_.item_pipeline.wait_empty(item_);
      signals_.items[item_.stage] = signals_.loading[0];
      signals_.item_pipeline.expect(item_, 0);
    }
    ptx::sync_warp();
    item_.advance();
  }

  static IG_DEVICE int own_row() {
    return static_cast<int>(fresh_warp_index()) * IG_WARP_ROWS + lane_index() % IG_WARP_ROWS;
  }

  IG_DEVICE void load(const Item &item) {
    const Query &query = item.query;
    const ig_tensor &k = inputs_.operands[IG_KEYS][IG_SCORE_OPERAND];
    const auto find_first_key = [&] {
      return query.key_offset(k, {query.sequence.k.batch, query.sequence.k.start});
    };
    /* Reading the item in each step waits behind the products' reads of shared memory. Only the
     * forward's loader has the registers to keep it. */
    constexpr bool kKeeps = !Rows::kLoadsGradient;
    const Slots kept(inputs_, query);
    const int64_t kept_first_key = find_first_key();
    const int tiles = item.tiles;
    int id = kept.id_in(own_row());
    IG_NO_UNROLL for (int tile = 0; tile < tiles; tile++, keys_.advance()) {
      const Slots slots = kKeeps ? kept : Slots(inputs_, query);
      saw_bad_id_ |= slots.is_bad(id);
      const bool is_seen = slots.sees(id);
      const int64_t first_key = kKeeps ? kept_first_key : find_first_key();
      int64_t offset = is_seen ? first_key + id * k.strides[IG_AXIS_ROW] : 0;
      if (is_seen && inputs_.pages.rows != 0) {
        offset = query.key_offset(k, query.place_of(inputs_.pages, id));
      }
      const uint32_t seen = ptx::ballot(is_seen);
      id = slots.id_in((tile + 1) * IG_SLOT_TILE + own_row());
      const LaneRows rows(k, offset, seen);
      ptx::barrier_wait(&signals_.keys_read[keys_.stage], keys_.parity ^ 1U);
      IG_UNROLL for (int run = 0; run < kRuns; run++) {
        rows.copy(rows_.k[keys_.stage], run * kRunSlabs, kRunSlabs);
        ptx::copy_commit();
      }
      if (lane_index() == 0) signals_.seen_by_warp[keys_.stage][fresh_warp_index()] = seen;
      if (tile == 0) load_heads(item);
      announce();
    }
    ptx::sync_warp();
  }

  template <int kRun = 0>
  IG_DEVICE void announce() const {
    ptx::copy_wait<kRuns - 1 - kRun>();
    ptx::fence_async_shared();
    ptx::sync_warp();
    ptx::barrier_arrive_warp(&signals_.arrived[keys_.stage][kRun]);
    if constexpr (kRun + 1 < kRuns) announce<kRun + 1>();
  }

  IG_DEVICE void load_heads(const Item &item) {
    const bool exists = own_row() < inputs_.group - item.first_member;
    const uint32_t existing = ptx::ballot(exists);
    const auto copy_operand = [&](auto &tile, ig_operand operand) {
      const ig_tensor &tensor = inputs_.operands[IG_QUERIES][operand];
      const int member = exists ? item.first_member + own_row() : 0;
      LaneRows(tensor, item.query.offset_in(tensor, inputs_.group, member), existing).copy(tile);
    };
    heads_parity_ ^= 1U;
    ptx::barrier_wait(&signals_.heads_read, heads_parity_);
    copy_operand(rows_.q, IG_SCORE_OPERAND);
    if constexpr (Rows::kLoadsGradient) copy_operand(rows_.d_o, IG_VALUE_OPERAND);
    ptx::copy_commit();
    ptx::copy_wait<0>();
  }

  const ig_topk_inputs &inputs_;
  Rows &rows_;
  LatentSignals<Rows> &signals_;
  PipelineState<Rows::kItems> item_;
  PipelineState<Rows::kStages> keys_;
  uint32_t heads_parity_ = 0;
  bool saw_bad_id_ = false;
};

}  // namespace ig::topk

/* Calls X(dtype, dim) for each kernel of IG_LATENT_KERNELS. */
#define IG_LATENT_SHAPES(X) X(f16, 512) X(f16, 576) X(bf16, 512) X(bf16, 576)

#endif
