/* Ranks a block's entries by one digit, stably. Each warp holds a run of the entries, and counts
 * them in rounds of 32. */
#ifndef IG_BWD_SCATTER_DIGITS_CUH
#define IG_BWD_SCATTER_DIGITS_CUH

#include "core/rows/block.cuh"

namespace ig::rows {

/* For under 2^16 entries, and digits of `bits` bits, up to kMostBits. Each warp calls clear and
 * then count; after a barrier a thread for each digit calls settle; after another, rank may be
 * used. */
template <int kMostBits>
class DigitRanks {
 public:
  IG_DEVICE void clear(int bits) {
    using Zeros = Vector<uint32_t, 4>;
    auto *own = reinterpret_cast<Zeros *>(pairs_[warp_index()]);
    IG_UNROLL for (int i = 0; i < (1 << kMostBits) / 8; i += kWarpSize) {
      if (8 * i < 1 << bits) own[i + thread_lane()] = {};
    }
    ptx::sync_warp();
  }

  /* Returns how many of the warp's earlier entries have this digit, which is in range. */
  IG_DEVICE uint32_t count(uint32_t digit, bool present) {
    const uint32_t lanes = ptx::ballot(present);
    if (lanes == 0) return 0;
    uint32_t &pair = pairs_[warp_index()][digit / 2];
    const uint32_t before = half(pair, digit);
    /* A hot id fills whole rounds, and its atomics would take turns. */
    const bool mixed = ptx::any(digit != ptx::shuffle(digit, 0));
    ptx::sync_warp();
    if (mixed ? present : thread_lane() == 0) {
      ptx::atomic_add(&pair, (mixed ? 1U : ptx::count_ones(lanes)) << shift_of(digit));
    }
    ptx::sync_warp();
    /* A match takes a step for each value, so it gets only the digits that repeat. */
    const bool repeats = present && half(pair, digit) > before + 1;
    const uint32_t alike = ptx::match(repeats ? digit : UINT32_MAX);
    return before + (repeats ? ptx::count_ones(alike & earlier_lanes()) : 0);
  }

  /* Returns how many of the block's entries have this digit. An even thread does its odd
   * neighbour's work too, so a whole warp calls it. */
  IG_DEVICE uint32_t settle(int digit, bool in_range) {
    uint32_t totals = 0;
    if (in_range && digit % 2 == 0) {
      IG_UNROLL for (auto &warp : pairs_) {
        const uint32_t own = warp[digit / 2];
        warp[digit / 2] = totals;
        totals += own;
      }
    }
    return half(ptx::shuffle(totals, thread_lane() & ~1), digit);
  }

  /* Among the block's entries with this digit; `in_warp` is what count gave. */
  IG_DEVICE uint32_t rank(uint32_t digit, uint32_t in_warp) const {
    return half(pairs_[warp_index()][digit / 2], digit) + in_warp;
  }

 private:
  static IG_DEVICE uint32_t shift_of(uint32_t digit) { return digit % 2 * 16; }
  static IG_DEVICE uint32_t half(uint32_t pair, uint32_t digit) {
    return pair >> shift_of(digit) & 0xffff;
  }

  /* Each word has the counts of two digits. */
  alignas(IG_VECTOR_BYTES) uint32_t pairs_[IG_ROWS_THREADS / kWarpSize][(1 << kMostBits) / 2];
};

}  // namespace ig::rows
#endif
