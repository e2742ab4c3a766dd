/* The sm90 backward's writers, which make dQ's order fixed. Each is one thread, and sends the
 * gradient tiles of one slot (bwd/sm90/epilogue.cuh) to global memory. They wait for the
 * semaphores, and a consumer waits only for a slot to open.
 * A writer waits until the tile's semaphore equals its split's rank, and has TMA add the split to
 * the accumulator. The first split is stored instead, so nothing needs zeroing. For the last, the
 * writer fetches the accumulator into the slot before it opens, the consumer adds, scales and
 * rounds it there, and the writer stores the output. */
#ifndef IG_BWD_SM90_WRITER_CUH
#define IG_BWD_SM90_WRITER_CUH

#include "bwd/sm90/shared.cuh"

namespace ig::backward {

template <int kDim>
class Writer {
 public:
  IG_DEVICE Writer(const ig_sm90_backward_params &params, Slot &slot, SlotSignals &signals)
      : params_(params), slot_(slot), signals_(signals) {}

  IG_DEVICE void write(const Sequence &sequence, const GradientTile &tile, int consumer) {
    const ig_gradient_accumulator &accumulator = params_.accumulators[tile.gradient];
    const Rows &rows = tile.gradient == IG_DQ ? sequence.q : sequence.k;
    const int longest = tile.gradient == IG_DQ ? params_.geometry.max_q : params_.geometry.max_k;
    const auto in_workspace = AccumulatorRows::of(rows, longest, sequence.index);
    const int count = tile.slab < accumulator.slabs
                          ? clamp(rows.count - tile.first_row, 0, IG_GRADIENT_TILE_ROWS)
                          : 0;
    const bool follows = count > 0 && tile.rank > 0;
    const bool last = tile.rank == tile.splits - 1;
    const bool finishes = last && accumulator.fused != 0;
    const bool fetches = finishes && follows;
    const int64_t values =
        in_workspace.value_offset(accumulator, tile.head, tile.slab, tile.first_row);
    const uint32_t semaphore =
        in_workspace.semaphore_index(accumulator, tile.head, tile.slab, tile.first_row);

    ptx::bulk_wait_read();
    if (fetches) {
      signals_.contents = SlotContents::added_and_rounded;
      /* Narrower rows share their lines with other tiles. */
      signals_.fetched_lines = count * (slab_width(accumulator, tile.slab) / kLineValues);
      signals_.first_line = static_cast<uint64_t>(values) / kLineValues;
    } else {
      signals_.contents = finishes ? SlotContents::rounded : SlotContents::split;
      ptx::barrier_arrive(&signals_.open[consumer]);
    }
    release_semaphore();
    if (count > 0 && !last) {
      signals_.held_semaphore = semaphore;
      signals_.next_rank = tile.rank + 1;
    }
    if (follows) {
      ptx::wait_until_equal(&params_.counters[semaphore], tile.rank);
      ptx::fence_async_global();
    }
    if (fetches) {
      ptx::barrier_arrive_expecting(&signals_.open[consumer],
                                    count * slab_width(accumulator, tile.slab) * kFloatBytes);
      for_runs(accumulator, tile.slab, values, count, [&](float *global, float *shared, int bytes) {
        ptx::bulk_load(shared, global, bytes, &signals_.open[consumer]);
      });
    }
    ptx::barrier_wait(&signals_.filled, parity_);
    parity_ ^= 1U;
    if (count == 0) return;
    if (finishes) {
      BoxCorner corner = rows.corner(longest, tile.head, tile.first_row);
      corner.at[0] = tile.slab * IG_SLAB;
      store_rounded(params_.outputs[tile.gradient], tile.slab, corner);
    } else {
      for_runs(accumulator, tile.slab, values, count, [&](float *global, float *shared, int bytes) {
        if (follows) return ptx::bulk_add(global, shared, bytes);
        ptx::bulk_store(global, shared, bytes);
      });
    }
    ptx::bulk_commit();
  }

  /* Lets the next split in, once the one that this writer sent last has reached memory. It must
   * come before any wait for another block, which might be waiting for this one. */
  IG_DEVICE void release_semaphore() {
    if (signals_.held_semaphore == 0) return;
    ptx::bulk_wait();
    ptx::fence_async_global();
    ptx::store_release(&params_.counters[signals_.held_semaphore], signals_.next_rank);
    signals_.held_semaphore = 0;
  }

 private:
  static constexpr int kFloatBytes = sizeof(float);

  template <int kWidth = IG_SLAB>
  IG_DEVICE void store_rounded(const ig_tile_map &map, int slab, BoxCorner corner) const {
    if constexpr (kLastWidth<kDim> < kWidth) {
      if (slab > 0) return store_rounded<kLastWidth<kDim>>(map, slab, corner);
    }
    IG_UNROLL for (int warp = 0; warp < kWarpgroupWarps; warp++, corner.at[1] += IG_WARP_ROWS) {
      slot_.rows<kWidth>(warp).rounded.store(map, corner, 0, params_.streams_gradients != 0);
    }
  }

  /* A gradient tile moves as one run, but row by row if it is narrower than its slot's rows. */
  template <typename Move>
  IG_DEVICE void for_runs(const ig_gradient_accumulator &accumulator, int slab, int64_t offset,
                          int rows, Move move) const {
    const int width = slab_width(accumulator, slab);
    const int run_rows = slab > 0 || width == IG_SLAB ? rows : 1;
    IG_NO_UNROLL for (int row = 0; row < rows; row += run_rows) {
      const int in_accumulator = row * width;
      const int in_slot = row * IG_SLAB + (accumulator_column(row, 0) & -width);
      move(&accumulator.values[offset + in_accumulator],
           reinterpret_cast<float *>(&slot_) + in_slot, run_rows * width * kFloatBytes);
    }
  }

  const ig_sm90_backward_params &params_;
  Slot &slot_;
  SlotSignals &signals_;
  uint32_t parity_ = 0;
};

/* `count` counts the block's steps. Each step has two tiles of dQ, and both receive its split. */
template <int kDim, int kRows>
IG_DEVICE DqSplit receive_dq_split(Shared<kDim, kRows> &shared, uint32_t count) {
  const auto place = PipelineState<kDqSplits>::after(count);
  shared.dq_split_pipeline.wait_full(place);
  const DqSplit split = shared.dq_splits[place.stage];
  ptx::barrier_arrive(&shared.dq_split_pipeline.empty[place.stage]);
  return split;
}

/* A consumer's gradient tiles of an item: dQ of each step, then the slabs of dV, then those of
 * dK. */
template <ig_tier kTier, int kDim, int kRows>
IG_DEVICE GradientTile gradient_tile_of(const ig_sm90_backward_params &params,
                                        Shared<kDim, kRows> &shared, const Item &item,
                                        uint32_t earlier_steps, int index, int consumer) {
  using Memory = Shared<kDim, kRows>;
  if (index >= item.steps) {
    const int slab = index - item.steps;
    return {slab < Memory::kSlabs ? IG_DV : IG_DK,
            item.part.key_head,
            slab % Memory::kSlabs,
            item.key_tile * IG_KEY_TILE + consumer * kWarpgroupRows,
            item.part.rank,
            item.part.count};
  }
  const DqSplit split =
      kHasTable<kTier> ? receive_dq_split(shared, earlier_steps + index)
                       : DqSplit::of<kRows>(params.geometry, item, item.step(params, index), {});
  return {IG_DQ,
          split.step.head,
          Memory::dq_slab(consumer),
          split.step.query_tile * kRows + Memory::dq_row_block(consumer) * IG_GRADIENT_TILE_ROWS,
          split.rank,
          split.splits};
}

template <ig_tier kTier, int kDim, typename Memory>
IG_DEVICE void run_writer(const ig_sm90_backward_params &params, Memory &shared, int slot) {
  Writer<kDim> writer(params, shared.slots[slot], shared.signals[slot]);
  int next = slot;
  uint32_t steps = 0;
  for (PipelineState<kItems> place;; place.advance()) {
    shared.item_pipeline.wait_full(place);
    const Item &item = shared.items[place.stage];
    if (item.steps < 0) break;
    const int tiles = kConsumers * (item.steps + 2 * Memory::kSlabs);
    IG_NO_UNROLL for (; next < tiles; next += kSlots) {
      const int consumer = 1 - next % kConsumers;
      writer.write(
          item.sequence,
          gradient_tile_of<kTier>(params, shared, item, steps, next / kConsumers, consumer),
          consumer);
    }
    next -= tiles;
    steps += item.steps;
    writer.release_semaphore();
    ptx::barrier_arrive(&shared.item_pipeline.empty[place.stage]);
  }
  ptx::bulk_wait_read();
}

}  // namespace ig::backward
#endif
