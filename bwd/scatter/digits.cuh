/* Ranks a block's entries by one digit, stably. Each warp holds a run of the entries, and counts
 * them in rounds of 32. */
#ifndef IG_BWD_SCATTER_DIGITS_CUH
#define IG_BWD_SCATTER_DIGITS_CUH

#include "bwd/scatter/sort.h"
#include "core/rows/access.cuh"

namespace ig::rows {

constexpr int kSortWarps = IG_SORT_THREADS / kWarpSize;

IG_DEVICE int warp_index() { return ptx::thread_index() / kWarpSize; }

/* The sum of `value` over this lane and the earlier ones. */
IG_DEVICE uint32_t sum_through_lane(uint32_t value) {
  const int lane = thread_lane();
  IG_UNROLL for (int gap = 1; gap < kWarpSize; gap *= 2) {
    const uint32_t below = ptx::shuffle(value, (lane + kWarpSize - gap) % kWarpSize);
    if (lane >= gap) value += below;
  }
  return value;
}

class BlockScan {
 public:
  /* The sum of `value` over all earlier threads. A barrier must come between two uses. */
  IG_DEVICE uint32_t sum_before(uint32_t value) {
    const uint32_t through = sum_through_lane(value);
    if (thread_lane() == kWarpSize - 1) warp_totals_[warp_index()] = through;
    ptx::sync_block();
    const uint32_t earlier = thread_lane() < warp_index() ? warp_totals_[thread_lane()] : 0;
    return ptx::shuffle(sum_through_lane(earlier), kWarpSize - 1) + through - value;
  }

 private:
  uint32_t warp_totals_[kSortWarps];
};

/* For under 2^16 entries. Each warp calls clear and then count; after a barrier a thread for each
 * digit calls settle; after another, rank may be used. */
class DigitRanks {
 public:
  IG_DEVICE void clear() {
    using Zeros = Vector<uint32_t, 4>;
    auto *own = reinterpret_cast<Zeros *>(counts_[warp_index()]);
    IG_UNROLL for (int i = 0; i < IG_SORT_DIGITS / 8; i += kWarpSize) own[i + thread_lane()] = {};
    ptx::sync_warp();
  }

  /* Returns how many of the warp's earlier entries have this digit, which is in range. */
  IG_DEVICE uint32_t count(uint32_t digit, bool present) {
    uint32_t alike = ptx::ballot(present);
    if (alike == 0) return 0;
    /* A hot id fills whole rounds. */
    if (ptx::any(digit != ptx::shuffle(digit, 0))) {
      IG_UNROLL for (int bit = 0; bit < IG_SORT_DIGIT_BITS; bit++) {
        const bool set = (digit >> bit & 1) != 0;
        const uint32_t lanes = ptx::ballot(set);
        alike &= set ? lanes : ~lanes;
      }
    }
    const uint32_t ahead = ptx::count_ones(alike & ((1U << thread_lane()) - 1));
    uint16_t &seen = counts_[warp_index()][digit];
    const uint32_t earlier = seen;
    ptx::sync_warp();
    if (present && ahead == 0) seen = static_cast<uint16_t>(earlier + ptx::count_ones(alike));
    ptx::sync_warp();
    return earlier + ahead;
  }

  /* Returns how many of the block's entries have this digit. */
  IG_DEVICE uint32_t settle(int digit) {
    uint32_t total = 0;
    IG_UNROLL for (auto &warp : counts_) {
      const uint32_t own = warp[digit];
      warp[digit] = static_cast<uint16_t>(total);
      total += own;
    }
    return total;
  }

  /* Among the block's entries with this digit; `in_warp` is what count gave. */
  IG_DEVICE uint32_t rank(uint32_t digit, uint32_t in_warp) const {
    return counts_[warp_index()][digit] + in_warp;
  }

 private:
  alignas(IG_VECTOR_BYTES) uint16_t counts_[kSortWarps][IG_SORT_DIGITS];
};

/* How the warps share up to a few thousand entries, from `begin` on. */
struct Deal {
  uint32_t rounds, first;

  static IG_DEVICE Deal of(uint32_t begin, uint32_t count) {
    const uint32_t rounds = (count + IG_SORT_THREADS - 1) / IG_SORT_THREADS;
    return {rounds, begin + warp_index() * rounds * kWarpSize + thread_lane()};
  }

  IG_DEVICE uint32_t index(uint32_t round) const { return first + round * kWarpSize; }
};

}  // namespace ig::rows
#endif
