/* WRITER */
#ifndef IG_BWD_SM90_WRITER_CUH
#define IG_BWD_SM90_WRITER_CUH

#include "bwd/sm90/shared.cuh"

namespace ig::backward {

class Courier {
 public:
  IG_DEVICE Courier(const ig_sm90_backward_params &params, Slot &slot, SlotSignals &signals)
      : params_(params), slot_(slot), signals_(signals) {}

  IG_DEVICE void deliver(const Sequence &sequence, const Piece &piece, int group) {
    const ig_gradient_sum &sum = params_.sums[piece.gradient];
    const Rows &rows = piece.gradient == IG_DQ ? sequence.q : sequence.k;
    const int longest = piece.gradient == IG_DQ ? params_.geometry.max_q : params_.geometry.max_k;
    const auto scratch = ScratchRows::of(rows, longest, sequence.index);
    const int count =
        piece.slab < sum.slabs ? clamp(rows.count - piece.first_row, 0, IG_PIECE_ROWS) : 0;
    const bool follows = count > 0 && piece.rank > 0;
    const bool last = piece.rank == piece.splits - 1;
    const bool finishes = last && sum.fused != 0;
    const bool fetches = finishes && follows;
    const int64_t values = scratch.value_offset(sum, piece.head, piece.slab, piece.first_row);
    const uint32_t counter = scratch.counter_index(sum, piece.head, piece.slab, piece.first_row);

    ptx::bulk_wait_read();
    if (fetches) {
      signals_.packing = Packing::added_and_rounded;
    } else {
      signals_.packing = finishes ? Packing::rounded : Packing::split;
      ptx::barrier_arrive(&signals_.open[group]);
    }
    hand_on();
    if (count > 0 && !last) {
      signals_.owed = counter;
      signals_.owed_rank = piece.rank + 1;
    }
    if (follows) {
      ptx::wait_until_equal(&params_.tickets[counter], piece.rank);
      ptx::fence_async_global();
    }
    if (fetches) {
      ptx::barrier_arrive_expecting(&signals_.open[group], count * sum.width * kFloatBytes);
      for_runs(sum, values, count, [&](float *global, float *shared, int bytes) {
        ptx::bulk_load(shared, global, bytes, &signals_.open[group]);
      });
    }
    ptx::barrier_wait(&signals_.filled, lap_);
    lap_ ^= 1U;
    if (count == 0) return;
    if (finishes) {
      BoxCorner corner = rows.corner(longest, piece.head, piece.first_row);
      corner.at[0] = piece.slab * IG_SLAB;
      IG_UNROLL for (int warp = 0; warp < kWarpsInGroup; warp++, corner.at[1] += IG_WARP_ROWS) {
        slot_[warp].rounded.store(params_.outputs[piece.gradient], corner);
      }
    } else {
      for_runs(sum, values, count, [&](float *global, float *shared, int bytes) {
        if (follows) return ptx::bulk_add(global, shared, bytes);
        ptx::bulk_store(global, shared, bytes);
      });
    }
    ptx::bulk_commit();
  }

  /* Lets the next split in, once this one has reached memory. Comes before any long wait. */
  IG_DEVICE void hand_on() {
    if (signals_.owed == 0) return;
    ptx::bulk_wait();
    ptx::fence_async_global();
    ptx::store_release(&params_.tickets[signals_.owed], signals_.owed_rank);
    signals_.owed = 0;
  }

 private:
  static constexpr int kFloatBytes = sizeof(float);

  /* A piece moves as one run, but a narrow one row by row. */
  template <typename Move>
  IG_DEVICE void for_runs(const ig_gradient_sum &sum, int64_t offset, int rows, Move move) const {
    const int run_rows = sum.width == IG_SLAB ? rows : 1;
    IG_NO_UNROLL for (int row = 0; row < rows; row += run_rows) {
      const int in_sum = row * sum.width;
      const int in_slot = row * IG_SLAB + (sum_place(row, 0) & -sum.width);
      move(&sum.values[offset + in_sum], reinterpret_cast<float *>(slot_) + in_slot,
           run_rows * sum.width * kFloatBytes);
    }
  }

  const ig_sm90_backward_params &params_;
  Slot &slot_;
  SlotSignals &signals_;
  uint32_t lap_ = 0;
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
IG_DEVICE Piece piece_of(const ig_sm90_backward_params &params, Shared<kDim, kRows> &shared,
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
  const Turn turn = kHasBlocks<kTier> ? take_turn(shared, earlier_steps + index)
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
IG_DEVICE void run_courier(const ig_sm90_backward_params &params, Shared<kDim, kRows> &shared,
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
