/* What the threads of a block do together. */
#ifndef IG_CORE_ROWS_BLOCK_CUH
#define IG_CORE_ROWS_BLOCK_CUH

#include "core/rows/access.cuh"

namespace ig::rows {

IG_DEVICE int warp_index() { return ptx::thread_index() / kWarpSize; }
IG_DEVICE uint32_t earlier_lanes() { return (1U << thread_lane()) - 1; }
IG_DEVICE uint32_t first_lane(uint32_t lanes) { return ptx::count_ones(~lanes & (lanes - 1)); }

/* The sum of `value` over this lane and the earlier ones. */
IG_DEVICE uint32_t sum_through_lane(uint32_t value) {
  const int lane = ptx::fresh_lane_index();
  IG_UNROLL for (int gap = 1; gap < kWarpSize; gap *= 2) {
    const uint32_t below = ptx::shuffle(value, (lane + kWarpSize - gap) % kWarpSize);
    if (lane >= gap) value += below;
  }
  return value;
}

IG_DEVICE uint32_t warp_least(uint32_t value) {
  IG_UNROLL for (int lanes = 1; lanes < kWarpSize; lanes *= 2) {
    value = lesser(value, ptx::shuffle_xor(value, lanes));
  }
  return value;
}

/* In shared memory. A barrier must come between two uses. */
template <int kThreads>
class BlockScan {
 public:
  struct Sums {
    uint32_t before, total;
  };

  /* Of a value that a warp's lanes share: its sums over the earlier warps, and over all. */
  IG_DEVICE Sums over_warps(uint32_t value) {
    const uint32_t through = sum_through_lane(exchange(value, 0));
    return {ptx::shuffle(through, warp_index()) - value, ptx::shuffle(through, kWarpSize - 1)};
  }

  /* The sums of `value` over the earlier threads, and over all. */
  IG_DEVICE Sums over_threads(uint32_t value) {
    const uint32_t through = sum_through_lane(value);
    const Sums warps = over_warps(ptx::shuffle(through, kWarpSize - 1));
    return {warps.before + through - value, warps.total};
  }

  IG_DEVICE uint32_t least(uint32_t value) {
    return warp_least(exchange(warp_least(value), UINT32_MAX));
  }

 private:
  static constexpr int kWarps = kThreads / kWarpSize;

  /* Lane l gets the value of warp l, or `otherwise` past the last warp. */
  IG_DEVICE uint32_t exchange(uint32_t value, uint32_t otherwise) {
    if (thread_lane() == 0) of_warp_[warp_index()] = value;
    ptx::sync_block();
    return thread_lane() < kWarps ? of_warp_[thread_lane()] : otherwise;
  }

  uint32_t of_warp_[kWarps];
};

/* How the warps share up to a few thousand entries, from `begin` on: each has a run. */
struct Deal {
  uint32_t rounds, first;

  template <int kThreads>
  static IG_DEVICE Deal of(uint32_t begin, uint32_t count) {
    const uint32_t rounds = (count + kThreads - 1) / kThreads;
    const uint32_t thread = ptx::fresh_thread_index();
    return {rounds, begin + thread / kWarpSize * rounds * kWarpSize + thread % kWarpSize};
  }

  IG_DEVICE uint32_t index(uint32_t round) const { return first + round * kWarpSize; }
  IG_DEVICE uint32_t warp_begin() const { return first - thread_lane(); }
  IG_DEVICE uint32_t warp_end() const { return index(rounds) - thread_lane(); }
};

struct Run {
  uint32_t begin, end;

  IG_DEVICE uint32_t length() const { return end - begin; }
  IG_DEVICE bool holds(uint32_t index) const { return index - begin < length(); }

  /* One of `parts` even parts. */
  IG_DEVICE Run part(uint32_t which, uint32_t parts) const {
    const uint32_t each = length() / parts;
    const uint32_t longer = length() % parts;
    const uint32_t start = begin + which * each + lesser(which, longer);
    return {start, start + each + (which < longer ? 1 : 0)};
  }

  /* Calls visit(Run) for even parts of at most kMost. */
  template <uint32_t kMost, typename Visit>
  IG_DEVICE void for_parts(const Visit &visit) const {
    const uint32_t parts = (length() + kMost - 1) / kMost;
    const uint32_t each = parts > 1 ? (length() + parts - 1) / parts : length();
    IG_NO_UNROLL for (uint32_t start = begin; start < end; start += each) {
      visit(Run{start, lesser(start + each, end)});
    }
  }
};

/* This block's part of `count` items. */
IG_DEVICE Run block_part(int64_t count) {
  return Run{0, static_cast<uint32_t>(count)}.part(ptx::block_index(), ptx::block_count());
}

}  // namespace ig::rows
#endif
