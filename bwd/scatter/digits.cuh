/* Ranks a block's entries by one digit, stably. Each warp holds a run of the entries, and counts
 * them in rounds of 32. */
#ifndef IG_BWD_SCATTER_DIGITS_CUH
#define IG_BWD_SCATTER_DIGITS_CUH

#include "core/rows/block.cuh"

namespace ig::rows {

/* For under 2^16 entries, and digits of `bits` bits, up to kMostBits. Each warp calls clear and then count; after a barrier a thread for each
 * digit calls settle; after another, rank may be used. */
template <int kMostBits>
class DigitRanks {
 public:
  IG_DEVICE void clear(int bits) {
    using Zeros = Vector<uint32_t, 4>;
    auto *own = reinterpret_cast<Zeros *>(counts_[warp_index()]);
    IG_UNROLL for (int i = 0; i < (1 << kMostBits) / 8; i += kWarpSize) {
      if (8 * i < 1 << bits) own[i + thread_lane()] = {};
    }
    ptx::sync_warp();
  }

  /* Returns how many of the warp's earlier entries have this digit, which is in range. */
  IG_DEVICE uint32_t count(uint32_t digit, bool present) {
    uint32_t alike = ptx::ballot(present);
    if (alike == 0) return 0;
    /* A hot id fills whole rounds. */
#ifdef X_MATCH
    alike &= ptx::match(digit);
    if (false) {
#else
    if (ptx::any(digit != ptx::shuffle(digit, 0))) {
#endif
      IG_UNROLL for (int bit = 0; bit < kMostBits; bit++) {
        const bool set = (digit >> bit & 1) != 0;
        const uint32_t lanes = ptx::ballot(set);
        alike &= set ? lanes : ~lanes;
      }
    }
    const uint32_t ahead = ptx::count_ones(alike & earlier_lanes());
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
  alignas(IG_VECTOR_BYTES) uint16_t counts_[IG_ROWS_THREADS / kWarpSize][1 << kMostBits];
};

}  // namespace ig::rows
#endif
