/* How gradients leave a DqDkDv block on sm_90a. A warpgroup puts each 64 x 64 piece in the next of
 * three shared slots and goes on. Each slot has a courier, one thread that waits for the piece's
 * turn and has TMA add it to the sum. The first split stores instead, so nothing is zeroed. For the
 * last, the courier fetches the sum, and the warpgroup adds, scales and rounds it in the slot. */
#ifndef IG_BWD_SM90_EPILOGUE_CUH
#define IG_BWD_SM90_EPILOGUE_CUH

#include "bwd/sm90/work.cuh"
#include "core/sm90/tile.cuh"

namespace ig::backward {

constexpr int kGroups = IG_KEY_TILE / kWarpgroupRows;
constexpr int kSlots = 3;
constexpr int kPieceValues = IG_SLAB / 2; /* in one thread */

enum class Packing : int { split, rounded, added_and_rounded };

/* A warp's rows of a slot. */
union SlotRows {
  Vector<float, 2> pairs[IG_WARP_ROWS][IG_SLAB / 2];
  Tile<IG_WARP_ROWS, IG_SLAB> rounded;
};

/* Where a lane's values i and i + 1 of a product lie there. */
class PairPlaces {
 public:
  IG_DEVICE explicit PairPlaces(int lane) {
    const auto row = static_cast<int>(static_cast<uint32_t>(lane) / 4);
    IG_UNROLL for (int i = 0; i < 4; i++) {
      bytes_[i] = 4 * (row * IG_SLAB + sum_place(row, 8 * i + 2 * (lane & 3)));
    }
  }

  IG_DEVICE Vector<float, 2> &at(SlotRows &rows, int i) const {
    /* NOLINTNEXTLINE(bugprone-implicit-widening-of-multiplication-result): shared memory */
    char *start = reinterpret_cast<char *>(&rows.pairs[8 * half_of(i)][i / 16 * 16]);
    return *reinterpret_cast<Vector<float, 2> *>(start + bytes_[i / 4 % 4]);
  }

 private:
  int bytes_[4];
};

using Slot = SlotRows[kWarpsInGroup];

struct SlotSignals {
  Barrier open[kGroups]; /* one each, since a warpgroup must see every phase that it waits on */
  Barrier filled;
  Packing packing;
  /* The courier has no registers for these: the counter that it must still set, or 0, and to what.
   */
  uint32_t owed, owed_rank;

  IG_DEVICE void init() {
    owed = 0;
    IG_UNROLL for (Barrier &barrier : open) ptx::barrier_init(&barrier, 1);
    ptx::barrier_init(&filled, kWarpsInGroup);
  }
};

/* A warpgroup's side. The two warpgroups' pieces alternate, the second's first. */
template <typename Element>
class Sender {
 public:
  IG_DEVICE Sender(Slot *slots, SlotSignals *signals, int warp)
      : slots_(slots),
        signals_(signals),
        group_(warp / kWarpsInGroup),
        warp_(warp % kWarpsInGroup),
        slot_(1 - group_) {}

  /* Sends one slab of a product. */
  template <int kCount>
  IG_DEVICE void send(const float (&product)[kCount], int slab, const ig_gradient_sum &sum) {
    write(open(), product, slab, sum);
    close();
  }

  /* The same in three parts. */
  IG_DEVICE Packing open() {
    SlotSignals &signals = signals_[slot_];
    ptx::barrier_wait(&signals.open[group_], laps_ >> slot_ & 1U);
    return static_cast<Packing>(ptx::uniform(static_cast<int>(signals.packing)));
  }

  template <int kCount>
  IG_DEVICE void write(Packing packing, const float (&product)[kCount], int slab,
                       const ig_gradient_sum &sum) {
    SlotRows &rows = slots_[slot_][warp_];
    const PairPlaces places(lane_index());
    float totals[kPieceValues];
    IG_UNROLL for (int i = 0; i < kPieceValues; i++) totals[i] = product[slab * kPieceValues + i];
    if (packing == Packing::split) {
      IG_UNROLL for (int i = 0; i < kPieceValues; i += 2) {
        places.at(rows, i) = {{totals[i], totals[i + 1]}};
      }
    } else {
      if (packing == Packing::added_and_rounded) {
        IG_UNROLL for (int i = 0; i < kPieceValues; i += 2) {
          const Vector<float, 2> earlier = places.at(rows, i);
          totals[i] += earlier.at[0];
          totals[i + 1] += earlier.at[1];
        }
        ptx::sync_warp();
      }
      IG_UNROLL for (float &total : totals) total *= sum.scale;
      Packed<IG_SLAB> rounded;
      rounded.template round<Element>(totals);
      rows.rounded.write(0, rounded);
    }
  }

  /* Its fence waits for the writes, so other work should come between. */
  IG_DEVICE void close() {
    ptx::fence_async_shared();
    ptx::sync_warp();
    ptx::barrier_arrive_warp(&signals_[slot_].filled);
    laps_ ^= 1U << slot_;
    slot_ += slot_ + kGroups < kSlots ? kGroups : kGroups - kSlots;
  }

 private:
  Slot *slots_;
  SlotSignals *signals_;
  const int group_, warp_;
  int slot_;
  uint32_t laps_ = 0; /* a parity for each slot */
};

class Courier {
 public:
  IG_DEVICE Courier(const ig_dq_dk_dv_params &params, Slot &slot, SlotSignals &signals)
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

  const ig_dq_dk_dv_params &params_;
  Slot &slot_;
  SlotSignals &signals_;
  uint32_t lap_ = 0;
};

}  // namespace ig::backward
#endif
