/* How gradients leave a DqDkDv block on sm_90a. A warpgroup puts each 64 x 64 piece in the next of
 * three shared slots and goes on. Each slot has a courier, one thread that waits for the piece's
 * turn and has TMA add it to the sum. The first split stores instead, so nothing is zeroed. For the
 * last, the courier fetches the sum, and the warpgroup adds, scales and rounds it in the slot. */
#ifndef IG_BWD_SM90_EPILOGUE_CUH
#define IG_BWD_SM90_EPILOGUE_CUH

#include "bwd/sm90/accumulators.cuh"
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

}  // namespace ig::backward
#endif
